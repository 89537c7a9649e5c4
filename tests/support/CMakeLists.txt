vlmc_test(support_test vlmc_support)
