add_executable(tokenizer_driver main.cc)
target_link_libraries(tokenizer_driver PRIVATE vlmc_tokenizer)
target_compile_options(tokenizer_driver PRIVATE -O0)
