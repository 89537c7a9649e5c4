vlmc_library(vlmc_checkpoint vlmc_support hwy::hwy PkgConfig::pcre2)
