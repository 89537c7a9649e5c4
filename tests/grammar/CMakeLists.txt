vlmc_test(grammar_test vlmc_grammar vlmc_tool_calls)

add_executable(grammar_bench EXCLUDE_FROM_ALL bench/main.cc)
target_link_libraries(grammar_bench PRIVATE vlmc_grammar)
