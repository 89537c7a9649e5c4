# Library headers take a third of the time to compile most units, so three precompiled sets serve all targets.
# clang-tidy reads none of them, and so finds a missing #include.
set(common_headers
    <algorithm> <chrono> <filesystem> <functional> <map> <memory> <mutex> <optional> <random> <ranges> <span> <thread>
    <absl/container/flat_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <flatbuffers/flatbuffers.h> <nlohmann/json.hpp>)
set(mlir_headers ${common_headers} <llvm/ADT/TypeSwitch.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/IR/Builders.h>
                 <mlir/IR/BuiltinOps.h> <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h>)
set(test_headers ${common_headers} <gmock/gmock.h>)

# A precompiled header holds absolute paths, so ccache must not hand it to another build folder.
string(MD5 folder ${PROJECT_BINARY_DIR})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
foreach(set common mlir test)
  add_library(vlmc_${set}_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(vlmc_${set}_headers PRIVATE absl::statusor)
  target_compile_options(vlmc_${set}_headers PRIVATE -frandom-seed=${folder})
  target_precompile_headers(vlmc_${set}_headers PRIVATE ${${set}_headers})
endforeach()
target_link_libraries(vlmc_test_headers PRIVATE GTest::gmock)
target_compile_options(vlmc_test_headers PRIVATE -O0)

# Gives a target the set for its folder.
function(vlmc_precompile name)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(set common)
  if(folder MATCHES "^tests/")
    set(set test)
    # Tests run for milliseconds and compile for seconds.
    target_compile_options(${name} PRIVATE -O0)
  elseif(folder MATCHES "^(dialects|passes|codegen|compiler$|compiler/models)")
    set(set mlir)
  endif()
  target_precompile_headers(${name} REUSE_FROM vlmc_${set}_headers)
endfunction()
