add_executable(jinja_driver main.cc)
target_link_libraries(jinja_driver PRIVATE vlmc_jinja)
target_compile_options(jinja_driver PRIVATE -O0)
