vlmc_library(vlmc_cuda_device vlmc_plan vlmc_cpu_device absl::node_hash_map cuda_headers ${CMAKE_DL_LIBS})
