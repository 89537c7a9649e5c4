add_executable(vlmrun bench.cc flags.cc main.cc terminal.cc tower_bench.cc)
target_link_libraries(vlmrun PRIVATE vlmc_batch vlmc_loader vlmc_server CLI11::CLI11)
vlmc_precompile(vlmrun)
