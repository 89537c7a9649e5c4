vlmc_library(vlmc_image vlmc_support hwy::hwy PkgConfig::jpeg PkgConfig::png PkgConfig::webp PkgConfig::deflate
             GIF::GIF)
# On x86 this leaves SSE2, AVX2 and AVX-512 with VNNI. The resampler needs vectors of a fixed size.
set_source_files_properties(resize.cc PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")
