vlmc_library(vlmc_cuda_device vlmc_plan cuda_headers ${CMAKE_DL_LIBS})
