add_executable(vlmc compile.cc inspect.cc main.cc progress.cc)
target_link_libraries(vlmc PRIVATE vlmc_compiler vlmc_models vlmc_hub vlmc_plan vlmc_cuda_device CLI11::CLI11
                                   indicators::indicators)
