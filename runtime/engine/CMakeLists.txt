file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/(loaded_model|open_device).cc$")
add_library(vlmc_engine STATIC ${sources})
target_link_libraries(vlmc_engine PUBLIC vlmc_plan vlmc_tokenizer vlmc_jinja vlmc_vision absl::cord absl::node_hash_map
                                         absl::time PRIVATE vlmc_video)

# What names the real devices. The engine itself works with any.
add_library(vlmc_loader STATIC loaded_model.cc open_device.cc)
target_link_libraries(vlmc_loader PUBLIC vlmc_engine PRIVATE vlmc_cpu_device vlmc_cuda_device)
vlmc_precompile(vlmc_engine)
vlmc_precompile(vlmc_loader)
