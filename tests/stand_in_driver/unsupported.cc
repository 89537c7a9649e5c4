// Every function that vlmrun looks for, failing. Those in queries.cc take the place of theirs.
#include "runtime/cuda/driver_api.h"

#define VLMC_SYMBOL(name) __asm__(#name)
#define VLMC_UNSUPPORTED(name)                                  \
  [[gnu::weak]] CUresult Unsupported##name() VLMC_SYMBOL(name); \
  CUresult Unsupported##name() { return CUDA_ERROR_NOT_SUPPORTED; }

VLMC_DRIVER_FUNCTIONS(VLMC_UNSUPPORTED)
