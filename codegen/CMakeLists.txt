vlmc_library(vlmc_codegen vlmc_dialects vlmc_plan hwy::hwy)
vlmc_precompile_mlir(vlmc_codegen)
vlmc_subfolders()
