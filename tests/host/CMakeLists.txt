# The linker puts system.c between the library and libc, so the product needs no hook.
add_library(host_support STATIC system.c)
tallyheap_target_defaults(host_support)
target_include_directories(host_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(host_support PUBLIC test_support)
foreach(name time fopen madvise mincore sysinfo)
  target_link_options(host_support INTERFACE LINKER:--wrap=${name})
endforeach()

tallyheap_add_test(test_host_policy test_host_policy.c)

# An emulator ignores advice and limits, and a sanitizer's shadow is resident and vast.
if(NOT TALLYHEAP_SANITIZE MATCHES "address|thread" AND NOT CMAKE_CROSSCOMPILING)
  set(programs test_idle_pages test_huge_pages test_address_limits test_capacity)
endif()
foreach(name test_cgroup_files test_host_contents ${programs})
  tallyheap_add_test(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE host_support)
endforeach()
