# The scenarios of `make check-gpu`, on the stand-in driver. hardware/ builds them for a real GPU.
tallyheap_add_test(test_gpu_scenarios main.c scenarios.c timing.c standin_work.c)
target_link_libraries(test_gpu_scenarios PRIVATE standin_cuda)

tallyheap_add_test(gpu_misuse misuse.c standin_work.c)
target_link_libraries(gpu_misuse PRIVATE standin_cuda)
