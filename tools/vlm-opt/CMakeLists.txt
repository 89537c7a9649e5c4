add_executable(vlm-opt main.cc)
target_link_libraries(vlm-opt PRIVATE vlmc_passes MLIROptLib)
