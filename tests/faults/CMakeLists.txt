# Programs of API calls, which the sweeps and a fuzzer share. The linker puts host_faults.c between
# the library and libc, so the product needs no hook.
add_library(fault_support STATIC host_faults.c program.c program_blocks.c program_watchers.c)
tallyheap_target_defaults(fault_support)
target_include_directories(fault_support PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fault_support PUBLIC test_support)
foreach(name malloc calloc realloc reallocarray strdup free mmap opendir)
  target_link_options(fault_support INTERFACE LINKER:--wrap=${name})
endforeach()

# These have one thread, and would take too long in an emulator.
if(NOT TALLYHEAP_SANITIZE MATCHES thread AND NOT CMAKE_CROSSCOMPILING)
  tallyheap_add_test(test_sweeps test_sweeps.c)
  target_link_libraries(test_sweeps PRIVATE fault_support)
  set_tests_properties(test_sweeps PROPERTIES TIMEOUT 900)
  tallyheap_add_test(test_kind_counting test_kind_counting.c)
  target_link_libraries(test_kind_counting PRIVATE fault_support)
  tallyheap_add_test(test_random_programs test_random_programs.c)
  target_link_libraries(test_random_programs PRIVATE fault_support)
endif()

tallyheap_add_test(test_reentry test_reentry.c)

tallyheap_add_test(test_endings test_endings.c)
target_compile_definitions(test_endings PRIVATE SHARED_LIBRARY="$<TARGET_FILE:tallyheap>")
target_link_libraries(test_endings PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_endings tallyheap)
