find_package(Threads REQUIRED)

# The harness with one allocator, as bench/ops-NAME in the build folder.
function(tallyheap_add_ops_bench name)
  add_executable(ops-${name} ops/harness.c ${ARGN})
  tallyheap_target_defaults(ops-${name})
  set_target_properties(ops-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  target_link_libraries(ops-${name} PRIVATE Threads::Threads m)
endfunction()

tallyheap_add_ops_bench(tallyheap ops/tallyheap.c)
target_link_libraries(ops-tallyheap PRIVATE tallyheap::tallyheap)
