file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/program_generated.h ${CMAKE_CURRENT_BINARY_DIR}/host_steps_generated.h
              ${CMAKE_CURRENT_BINARY_DIR}/vision_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-object-api -o ${CMAKE_CURRENT_BINARY_DIR} ${schemas}
  DEPENDS ${schemas})

vlmc_library(vlmc_plan vlmc_support flatbuffers::flatbuffers PkgConfig::xxhash)
target_sources(vlmc_plan PRIVATE ${generated})
