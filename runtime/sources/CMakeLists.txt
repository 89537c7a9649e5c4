vlmc_library(vlmc_sources vlmc_curl)
