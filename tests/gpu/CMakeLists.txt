# The C programs of `make check-gpu`, on the stand-in driver. standalone/ builds them for that command.
include(sources.cmake)

tallyheap_add_test(test_gpu_scenarios ${gpu_check_sources} standin_work.c)
target_link_libraries(test_gpu_scenarios PRIVATE standin_cuda ${CMAKE_DL_LIBS})

tallyheap_add_test(gpu_misuse misuse.c standin_work.c)
target_link_libraries(gpu_misuse PRIVATE standin_cuda)
