vlmc_library(vlmc_cpu_device vlmc_plan hwy::hwy)
# On x86 this leaves SSE2, AVX2, AVX-512 with VNNI, and that with bf16 products. Kernels need vectors of a fixed size.
target_compile_definitions(vlmc_cpu_device PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")
