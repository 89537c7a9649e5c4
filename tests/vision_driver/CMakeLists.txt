add_executable(vision_driver main.cc)
target_link_libraries(vision_driver PRIVATE vlmc_vision)
# Unoptimized, freeing a frame visits each byte, which would swamp the timings.
target_compile_options(vision_driver PRIVATE -O1)
