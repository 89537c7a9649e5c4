# NVRTC compiles the kernels from text that is built into vlmc.
file(GLOB headers CONFIGURE_DEPENDS kernels/*.cuh)
list(APPEND headers ${PROJECT_SOURCE_DIR}/plan/ports.h ${PROJECT_SOURCE_DIR}/plan/sampling.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${headers}" -DOUTPUT=${embedded} -P
          ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${headers} ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  VERBATIM)

vlmc_library(vlmc_cuda_codegen vlmc_codegen cuda_headers OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_sources(vlmc_cuda_codegen PRIVATE ${embedded})
