tallyheap_add_test(test_ranges test_ranges.c)
