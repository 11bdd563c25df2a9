cmake_minimum_required(VERSION 3.21)

file(STRINGS include/tallyheap/tallyheap.h version_line REGEX "^#define TALLY_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tallyheap VERSION ${version} LANGUAGES C)

option(TALLYHEAP_BUILD_CLI "Build the tallyheap program" ${PROJECT_IS_TOP_LEVEL})
option(TALLYHEAP_BUILD_CHECK "Build tallyheap-check, the conformance suite" ${PROJECT_IS_TOP_LEVEL})
option(TALLYHEAP_INSTALL "Make install rules" ${PROJECT_IS_TOP_LEVEL})
option(TALLYHEAP_BUILD_TESTS "Build the tests" OFF)
option(TALLYHEAP_BUILD_BENCH "Build the benchmarks" OFF)
option(TALLYHEAP_WERROR "Treat warnings as errors" OFF)
set(TALLYHEAP_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Flags.cmake)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

add_subdirectory(src)

if(TALLYHEAP_INSTALL)
  include(cmake/Install.cmake)
endif()

if(TALLYHEAP_BUILD_CHECK OR TALLYHEAP_BUILD_CLI)
  add_subdirectory(src/check)
endif()

if(TALLYHEAP_BUILD_CLI)
  add_subdirectory(src/cli)
  add_subdirectory(python)
  if(TALLYHEAP_INSTALL AND NOT SKBUILD)
    include(cmake/ManualPage.cmake)
  endif()
endif()

if(TALLYHEAP_BUILD_CLI OR TALLYHEAP_BUILD_TESTS OR TALLYHEAP_BUILD_BENCH)
  add_subdirectory(src/dry_run)
endif()

if(TALLYHEAP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(TALLYHEAP_BUILD_BENCH)
  add_subdirectory(bench)
endif()
