tallyheap_add_test(test_scopes test_scopes.c)
tallyheap_add_test(test_tags test_tags.c)
tallyheap_add_test(test_xla_view test_xla_view.c)
tallyheap_add_test(test_torch_view test_torch_view.c torch_model.c)
