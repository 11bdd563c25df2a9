# A project of its own, since the tests need cmocka and the library needs no CUDA toolkit.
cmake_minimum_required(VERSION 3.21)
set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type")
project(tallyheap_gpu_check LANGUAGES C)

set(LIBRARY_BUILD "" CACHE PATH "A finished build of tallyheap")
option(STANDIN "Use the stand-in driver, and no CUDA toolkit" OFF)
option(ASCEND "Build npu-check, which needs no toolkit" OFF)

cmake_path(SET checkout NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
include(${checkout}/cmake/Flags.cmake)
include(../sources.cmake)

if(STANDIN)
  # The stand-ins expect the top-level project. PyTorch's tests look for them in its build.
  set(PROJECT_SOURCE_DIR ${checkout})
  set(PROJECT_BINARY_DIR ${LIBRARY_BUILD})
  find_package(Threads REQUIRED)
  add_subdirectory(../../standins standins EXCLUDE_FROM_ALL)
endif()

if(ASCEND)
  add_executable(npu-check ${npu_check_sources})
  tallyheap_target_defaults(npu-check)
  target_compile_definitions(npu-check PRIVATE CHECK_ASCEND)
  target_include_directories(npu-check PRIVATE ${checkout}/include ${checkout}/src)
  target_link_libraries(npu-check PRIVATE ${LIBRARY_BUILD}/lib/libtallyheap.so ${CMAKE_DL_LIBS})
  if(STANDIN)
    add_dependencies(npu-check standin_ascend standin_cann)
  endif()
  return()
endif()

if(STANDIN)
  add_library(work STATIC ../standin_work.c)
  tallyheap_target_defaults(work)
  target_link_libraries(work PUBLIC standin_cuda)
else()
  # Machine code for every generation, since a driver older than the toolkit cannot compile PTX.
  # nvcc is asked and not CMake, whose list may hold generations that this toolkit has dropped.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    set(generations -arch=all-major)
  endif()
  enable_language(CXX CUDA)
  add_library(work STATIC ../cuda_work.cu)
  target_compile_options(work PRIVATE ${generations})
endif()
target_include_directories(work PUBLIC ${checkout}/include ${checkout}/src ${checkout}/tests)

add_executable(gpu-check ${gpu_check_sources})
add_executable(gpu-misuse ../misuse.c)
foreach(program gpu-check gpu-misuse)
  tallyheap_target_defaults(${program})
  target_link_libraries(${program} PRIVATE
    work ${LIBRARY_BUILD}/lib/libtallyheap.so ${CMAKE_DL_LIBS})
endforeach()
