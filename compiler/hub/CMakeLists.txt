vlmc_library(vlmc_hub vlmc_checkpoint vlmc_curl OpenSSL::Crypto)
