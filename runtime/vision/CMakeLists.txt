vlmc_library(vlmc_vision vlmc_image vlmc_plan vlmc_tokenizer)
# On x86 this leaves SSE2 and AVX2. The code uses vectors of at most 32 bytes.
set_source_files_properties(patches.cc PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX2-1))")
