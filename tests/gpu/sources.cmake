set(gpu_check_sources main.c rig.c scenarios.c dependent_launch.c timing.c driver_calls.c)
list(TRANSFORM gpu_check_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
