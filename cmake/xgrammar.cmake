# XGrammar's binary packages have no headers, so its C++ is compiled from its makers' source package on PyPI.
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)

# Unpacks the package as `destination`, which appears whole or not at all.
function(vlmc_download_xgrammar destination)
  file(LOCK ${destination}.lock GUARD FUNCTION)
  if(EXISTS ${destination})
    return()
  endif()
  message(STATUS "Downloading XGrammar ${xgrammar_version} into ${destination}")
  set(work ${destination}.partial)
  file(REMOVE_RECURSE ${work})
  file(WRITE ${work}/requirements.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  file(WRITE ${work}/scikit_build_core/__init__.py "")
  file(COPY_FILE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/metadata_backend.py ${work}/scikit_build_core/build.py)
  find_program(python python3 REQUIRED NO_CACHE)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${work} ${python} -m pip download --quiet --no-deps
                          --no-binary xgrammar --no-build-isolation --requirement requirements.txt
                  WORKING_DIRECTORY ${work} RESULT_VARIABLE failure)
  if(failure)
    message(FATAL_ERROR "pip could not download XGrammar ${xgrammar_version}; check that it reaches a package index")
  endif()
  set(name xgrammar-${xgrammar_version})
  file(ARCHIVE_EXTRACT INPUT ${work}/${name}.tar.gz DESTINATION ${work} PATTERNS ${name}/LICENSE ${name}/NOTICE
       ${name}/cpp ${name}/include ${name}/3rdparty/dlpack/include ${name}/3rdparty/picojson)
  file(RENAME ${work}/${name} ${destination})
  file(REMOVE_RECURSE ${work})
endfunction()

list(GET CMAKE_PREFIX_PATH 0 toolchain)
cmake_path(REPLACE_FILENAME toolchain xgrammar-${xgrammar_version} OUTPUT_VARIABLE package)
if(NOT EXISTS ${package})
  vlmc_download_xgrammar(${package})
endif()

# Replaces `old` in the build's copy of cpp/`name`, by `new`, in which @ stands for `old`.
function(xgrammar_edit name old new)
  set(text "${edited_${name}}")
  if(text STREQUAL "")
    file(READ ${package}/cpp/${name} text)
  endif()
  string(FIND "${text}" "${old}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "XGrammar's ${name} lacks `${old}`; adapt cmake/xgrammar_edits.cmake to this version")
  endif()
  string(REPLACE "@" "${old}" new "${new}")
  string(REPLACE "${old}" "${new}" text "${text}")
  set(edited_${name} "${text}" PARENT_SCOPE)
endfunction()
include(${CMAKE_CURRENT_LIST_DIR}/xgrammar_edits.cmake)

set(copy ${PROJECT_BINARY_DIR}/xgrammar_source)
file(GLOB_RECURSE names RELATIVE ${package}/cpp ${package}/cpp/*.cc ${package}/cpp/*.h)
list(FILTER names EXCLUDE REGEX "^tvm_ffi/")
foreach(name IN LISTS names)
  if(DEFINED edited_${name})
    file(WRITE ${copy}/${name}.new "${edited_${name}}")
    file(COPY_FILE ${copy}/${name}.new ${copy}/${name} ONLY_IF_DIFFERENT)
  else()
    configure_file(${package}/cpp/${name} ${copy}/${name} COPYONLY)
  endif()
endforeach()

list(TRANSFORM names PREPEND ${copy}/)
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${names})
# None of the project's flags or folders, so that no change of ours compiles it again.
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 INCLUDE_DIRECTORIES ""
                                          COMPILE_OPTIONS "-w;-ffunction-sections;-fdata-sections")
target_include_directories(xgrammar SYSTEM PUBLIC ${package}/include ${package}/3rdparty/dlpack/include
                           PRIVATE ${copy} ${package}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1)
