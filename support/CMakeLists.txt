vlmc_library(vlmc_support absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
             absl::flat_hash_set absl::check nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
target_compile_definitions(vlmc_support PUBLIC VLMC_VERSION="${PROJECT_VERSION}")
vlmc_subfolders()
