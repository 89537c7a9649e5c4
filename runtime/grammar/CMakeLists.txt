include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)
vlmc_library(vlmc_grammar vlmc_engine)
# XGrammar calls back into work_limits.cc.
target_link_libraries(vlmc_grammar PRIVATE xgrammar)
target_link_libraries(xgrammar INTERFACE vlmc_grammar)
