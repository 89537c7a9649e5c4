vlmc_library(vlmc_hub vlmc_support CURL::libcurl OpenSSL::Crypto)
