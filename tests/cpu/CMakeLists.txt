vlmc_test(cpu_test vlmc_compiler vlmc_cpu_device vlmc_cuda_device MLIRParser)
target_sources(cpu_test PRIVATE ../codegen/harness.cc)
