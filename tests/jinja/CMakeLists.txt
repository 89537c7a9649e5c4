vlmc_test(jinja_test vlmc_jinja)
