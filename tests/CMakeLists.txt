vlmc_subfolders()
