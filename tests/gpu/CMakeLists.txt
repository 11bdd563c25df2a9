# The C programs of `make check-gpu` and `make check-npu`, on the stand-in drivers. standalone/ builds
# them for those commands.
include(sources.cmake)

tallyheap_add_test(test_gpu_scenarios ${gpu_check_sources} standin_work.c)
target_link_libraries(test_gpu_scenarios PRIVATE standin_cuda ${CMAKE_DL_LIBS})

tallyheap_add_test(test_npu_scenarios ${npu_check_sources})
target_compile_definitions(test_npu_scenarios PRIVATE CHECK_ASCEND)
target_link_libraries(test_npu_scenarios PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_npu_scenarios standin_ascend)
set_property(TEST test_npu_scenarios APPEND PROPERTY
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standins)

tallyheap_add_test(gpu_misuse misuse.c standin_work.c)
target_link_libraries(gpu_misuse PRIVATE standin_cuda)
