foreach(name test_terms test_workers test_board)
  tallyheap_add_test(${name} ${name}.c workers.c)
endforeach()

# What the tests of ps, top and metrics look at.
add_executable(holder holder.c)
tallyheap_target_defaults(holder)
set_target_properties(holder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(holder PRIVATE tallyheap::tallyheap)
