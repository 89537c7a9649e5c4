vlmc_library(vlmc_video vlmc_image)
