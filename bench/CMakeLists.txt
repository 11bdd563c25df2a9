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

# These two are on host memory, which is too small for some workloads, so they run only by name.
tallyheap_add_ops_bench(cpu-front-door ops/tallyheap.c)
tallyheap_add_ops_bench(cpu-counted ops/tallyheap.c)
target_compile_definitions(ops-cpu-front-door PRIVATE FRONT_DOOR)
target_compile_definitions(ops-cpu-counted PRIVATE FRONT_DOOR COUNTED)
target_link_libraries(ops-cpu-front-door PRIVATE tallyheap::tallyheap)
target_link_libraries(ops-cpu-counted PRIVATE tallyheap::tallyheap)

add_executable(query-workers query_workers.c)
tallyheap_target_defaults(query-workers)
set_target_properties(query-workers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(query-workers PRIVATE tallyheap::tallyheap)

# What the figures beyond the books cost. These too run only by name.
foreach(variant scoped tagged segments)
  string(TOUPPER ${variant} definition)
  tallyheap_add_ops_bench(sim-${variant} ops/tallyheap.c)
  target_compile_definitions(ops-sim-${variant} PRIVATE ${definition})
  target_link_libraries(ops-sim-${variant} PRIVATE tallyheap::tallyheap)
endforeach()
