vlmc_test(server_test vlmc_server)
