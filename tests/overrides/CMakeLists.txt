add_library(test_vendor STATIC vendor.c)
tallyheap_target_defaults(test_vendor)
target_include_directories(test_vendor PRIVATE ..)
target_link_libraries(test_vendor PUBLIC test_support)

foreach(name test_overrides test_wrappers test_foreign test_override_host test_override_threads)
  tallyheap_add_test(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE test_vendor)
endforeach()

set(example ${PROJECT_SOURCE_DIR}/examples/sum)
tallyheap_add_test(example_sum ${example}/sum.c ${example}/test_sum.c)
