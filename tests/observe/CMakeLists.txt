add_library(observe_support STATIC ranges.c workload.c)
tallyheap_target_defaults(observe_support)
target_include_directories(observe_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(observe_support PUBLIC test_support)

tallyheap_add_test(test_events test_events.c)
target_link_libraries(test_events PRIVATE observe_support)

add_executable(recorded recorded.c)
tallyheap_target_defaults(recorded)
set_target_properties(recorded PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(recorded PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(recorded PRIVATE -g)
target_link_libraries(recorded PRIVATE observe_support)
# test_recording.py reads what this writes. Here it runs for the sanitizers' sake.
add_test(NAME recorded_threads COMMAND recorded threads threads.tally stacks:native)
add_test(NAME recorded_flight COMMAND recorded sim flight.tally last:1000)
