# The package of Boost's headers has no CMake config.
find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
vlmc_library(vlmc_server vlmc_engine vlmc_grammar vlmc_sources vlmc_tool_calls)
target_include_directories(vlmc_server SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_link_libraries(vlmc_server PRIVATE OpenSSL::Crypto prometheus-cpp::core)
