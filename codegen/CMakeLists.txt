vlmc_library(vlmc_codegen vlmc_dialects vlmc_plan hwy::hwy)
vlmc_subfolders()
