find_program(LIT lit REQUIRED)
find_program(FILECHECK FileCheck PATH_SUFFIXES libexec/llvm REQUIRED)
get_filename_component(llvm_tools ${FILECHECK} DIRECTORY)
add_test(NAME lit COMMAND ${LIT} --succinct --verbose --param output=${CMAKE_CURRENT_BINARY_DIR}
                          --param path=$<TARGET_FILE_DIR:vlm-opt>:${llvm_tools} ${CMAKE_CURRENT_SOURCE_DIR})
