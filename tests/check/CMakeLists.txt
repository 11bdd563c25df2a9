# Loaded by tests/cli/test_check.py, as a third party's backend would be.
add_library(flawed_backend MODULE flawed_backend.c late_queues.c)
tallyheap_target_defaults(flawed_backend)
target_link_libraries(flawed_backend PRIVATE tallyheap::tallyheap Threads::Threads)
set_target_properties(flawed_backend PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Tests build the example outside the tree. This copy is for the warnings and for clang-tidy.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/backend example)
foreach(target chip use_chip)
  tallyheap_target_defaults(${target})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
