add_executable(logits_driver main.cc)
target_link_libraries(logits_driver PRIVATE vlmc_loader)
target_compile_options(logits_driver PRIVATE -O0)
