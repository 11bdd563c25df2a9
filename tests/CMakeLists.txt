find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Under ASan a host pool adds red zones and moves what it resizes, and the tests expect neither.
set(test_options "")
if(TALLYHEAP_SANITIZE MATCHES address)
  set(test_options annotate:none)
endif()

if(CMAKE_CROSSCOMPILING_EMULATOR)
  add_compile_definitions(TALLYHEAP_EMULATED)
endif()

# One cmocka program. It links the static library, so it may include headers under src/.
function(tallyheap_add_test name)
  add_executable(${name} ${ARGN})
  tallyheap_target_defaults(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 300
    ENVIRONMENT TALLYHEAP_CONF=${test_options})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
