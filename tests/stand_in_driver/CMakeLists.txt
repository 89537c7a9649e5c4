add_library(stand_in_driver MODULE queries.cc unsupported.cc)
target_link_libraries(stand_in_driver PRIVATE $<COMPILE_ONLY:vlmc_cuda_device>)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in_driver)
