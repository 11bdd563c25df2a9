tallyheap_add_test(test_scopes test_scopes.c)
tallyheap_add_test(test_tags test_tags.c)
tallyheap_add_test(test_every_device test_every_device.c)
tallyheap_add_test(test_xla_view test_xla_view.c)
tallyheap_add_test(test_other_allocators test_other_allocators.c)
tallyheap_add_test(test_torch_view test_torch_view.c torch_model.c)

add_executable(example_views ${PROJECT_SOURCE_DIR}/examples/views.c)
tallyheap_target_defaults(example_views)
set_target_properties(example_views PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(example_views PRIVATE tallyheap::tallyheap)
add_test(NAME example_views COMMAND example_views)
set_tests_properties(example_views PROPERTIES
  ENVIRONMENT TALLYHEAP_CONF=
  PASS_REGULAR_EXPRESSION
    "bytes_in_use +4096\n.*requested_bytes.all.current +4000\n.*reserved_bytes +2097152\n")
