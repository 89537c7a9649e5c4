vlmc_library(vlmc_tokenizer vlmc_support PkgConfig::pcre2 PkgConfig::utf8proc)
