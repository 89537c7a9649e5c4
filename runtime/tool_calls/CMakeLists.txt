vlmc_library(vlmc_tool_calls vlmc_jinja vlmc_tokenizer absl::random_random)
