# vlmc_library(NAME [DEPS...]): a static library of the .cc files in the current folder.
function(vlmc_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# vlmc_test(NAME [DEPS...]): a GoogleTest binary of the .cc files in the current folder.
function(vlmc_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock_main)
  # Tests run for milliseconds and compile for seconds.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# Adds every subfolder that has a CMakeLists.txt.
function(vlmc_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# MLIR's headers take seconds to parse, so a target with several units that include them precompiles them.
function(vlmc_precompile_mlir name)
  # A precompiled header holds absolute paths, so ccache must not hand it to another build folder.
  string(MD5 folder ${PROJECT_BINARY_DIR})
  target_compile_definitions(${name} PRIVATE VLMC_BUILD_FOLDER=${folder})
  target_precompile_headers(${name} PRIVATE <mlir/Dialect/Func/IR/FuncOps.h> <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h>
                            <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h> <llvm/ADT/TypeSwitch.h>)
endfunction()
