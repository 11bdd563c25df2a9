tallyheap_add_test(test_killed_workers test_killed_workers.c ../totals/workers.c)

if(NOT CMAKE_CROSSCOMPILING) # it would measure the emulator's memory
  tallyheap_add_test(test_stress test_stress.c)
  string(COMPARE NOTEQUAL "${TALLYHEAP_SANITIZE}" "" is_sanitized)
  target_compile_definitions(test_stress PRIVATE IS_SANITIZED=${is_sanitized})
endif()
