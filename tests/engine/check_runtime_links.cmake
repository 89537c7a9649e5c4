# Fails if BINARY holds or needs any part of the compiler, or needs a GPU's driver in order to start.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${BINARY} RESOLVED_DEPENDENCIES_VAR found UNRESOLVED_DEPENDENCIES_VAR missing
     CONFLICTING_DEPENDENCIES_PREFIX conflicting)
set(libraries ${found} ${missing})
list(FILTER libraries INCLUDE REGEX "(^|/)lib(MLIR|LLVM|nvrtc|cuda)[^/]*$")

execute_process(COMMAND ${NM} ${BINARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES " _ZN4vlmc")
  message(FATAL_ERROR "${BINARY} has no symbols to check")
endif()
string(REGEX MATCH " (_ZNK?4mlir|_ZNK?4llvm|nvrtc)[A-Za-z0-9_]*" symbol "${symbols}")

if(libraries OR symbol)
  message(FATAL_ERROR "${BINARY} must stand apart from the compiler and the driver, but has: ${libraries}${symbol}")
endif()
