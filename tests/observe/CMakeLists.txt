add_library(observe_support STATIC ranges.c workload.c)
tallyheap_target_defaults(observe_support)
target_include_directories(observe_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(observe_support PUBLIC test_support)

tallyheap_add_test(test_events test_events.c)
target_link_libraries(test_events PRIVATE observe_support)
tallyheap_add_test(test_observers test_observers.c)
target_link_libraries(test_observers PRIVATE observe_support test_vendor)
tallyheap_add_test(test_guard test_guard.c)
target_link_libraries(test_guard PRIVATE standin_cuda)

# Programs for test_recording.py and test_tools.py.
foreach(program recorded annotated misuse)
  add_executable(${program} ${program}.c)
  tallyheap_target_defaults(${program})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${program} PRIVATE -g)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${program} PRIVATE observe_support)
endforeach()

add_library(mstx_tool SHARED mstx_tool.c tool_model.c ranges.c)
tallyheap_target_defaults(mstx_tool)
set_target_properties(mstx_tool PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(mstx_tool PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include)
target_compile_options(mstx_tool PRIVATE -Wno-missing-prototypes)
tallyheap_add_test(test_msmemscope test_msmemscope.c)
target_link_libraries(test_msmemscope PRIVATE observe_support mstx_tool)

# Those two files check the results. Here the programs run for the sanitizers' sake.
add_test(NAME recorded_threads COMMAND recorded threads threads.tally stacks:native)
add_test(NAME recorded_flight COMMAND recorded sim flight.tally last:1000)
add_test(NAME annotated_by_mstx COMMAND annotated $<TARGET_FILE:mstx_tool>)
set_tests_properties(annotated_by_mstx PROPERTIES
  ENVIRONMENT MSTX_INJECTION_PATH=$<TARGET_FILE:mstx_tool>)
