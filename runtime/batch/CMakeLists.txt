vlmc_library(vlmc_batch vlmc_server)
