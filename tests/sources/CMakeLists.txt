find_package(ZLIB REQUIRED)
vlmc_test(sources_test vlmc_sources ZLIB::ZLIB)
