add_executable(image_driver main.cc)
target_link_libraries(image_driver PRIVATE vlmc_image)
