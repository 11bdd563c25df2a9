tallyheap_add_test(test_stress test_stress.c)
tallyheap_add_test(test_killed_workers test_killed_workers.c ../totals/crew.c)
