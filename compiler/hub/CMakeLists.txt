vlmc_library(vlmc_hub vlmc_checkpoint CURL::libcurl OpenSSL::Crypto)
