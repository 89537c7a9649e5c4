vlmc_library(vlmc_jinja vlmc_support absl::inlined_vector absl::int128 absl::time PkgConfig::utf8proc)
