vlmc_test(image_test vlmc_image)
