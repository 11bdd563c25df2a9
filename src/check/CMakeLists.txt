find_package(Threads REQUIRED)

add_library(tallyheap_suite STATIC
  capacity.c fixtures.c report.c rules_memory.c rules_pool.c rules_streams.c rules_table.c
  rules_virtual.c runner.c subject.c watch.c)
tallyheap_target_defaults(tallyheap_suite)
target_include_directories(tallyheap_suite PUBLIC ..)
# The shared library, so that a backend's own library reports its errors to the same copy.
target_link_libraries(tallyheap_suite PUBLIC tallyheap::tallyheap Threads::Threads ${CMAKE_DL_LIBS})

if(TALLYHEAP_BUILD_CHECK)
  add_executable(tallyheap-check main.c)
  tallyheap_target_defaults(tallyheap-check)
  target_link_libraries(tallyheap-check PRIVATE tallyheap_suite)
  file(RELATIVE_PATH programs_to_libraries
    ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(tallyheap-check PROPERTIES
    BUILD_RPATH_USE_ORIGIN ON
    INSTALL_RPATH "$ORIGIN/${programs_to_libraries}")
  if(TALLYHEAP_INSTALL)
    install(TARGETS tallyheap-check)
  endif()
endif()
