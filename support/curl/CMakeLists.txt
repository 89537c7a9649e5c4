vlmc_library(vlmc_curl vlmc_support CURL::libcurl)
