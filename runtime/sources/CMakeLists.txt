vlmc_library(vlmc_sources vlmc_curl)
pkg_check_modules(simdutf REQUIRED IMPORTED_TARGET simdutf)
target_link_libraries(vlmc_sources PRIVATE PkgConfig::simdutf)
