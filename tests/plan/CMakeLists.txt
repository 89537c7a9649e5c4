vlmc_test(plan_test vlmc_plan)
