vlmc_test(engine_test vlmc_engine)
add_test(NAME vlmrun_links_no_compiler COMMAND ${CMAKE_COMMAND} -DBINARY=$<TARGET_FILE:vlmrun> -DNM=${CMAKE_NM} -P
                                               ${CMAKE_CURRENT_SOURCE_DIR}/check_runtime_links.cmake)
