add_library(observe_support STATIC ranges.c workload.c)
tallyheap_target_defaults(observe_support)
target_include_directories(observe_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(observe_support PUBLIC test_support)

tallyheap_add_test(test_events test_events.c)
target_link_libraries(test_events PRIVATE observe_support)
