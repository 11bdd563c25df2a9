# A project of its own, so that it needs only a compiler, CMake and the CUDA toolkit.
cmake_minimum_required(VERSION 3.21)

# Machine code for every generation, since a driver older than the toolkit cannot compile PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS}
   AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.23)
  set(CMAKE_CUDA_ARCHITECTURES all-major)
endif()
set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type")
project(tallyheap_gpu_check LANGUAGES C CXX CUDA)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(TALLYHEAP_BUILD_CHECK ON)
add_subdirectory(../../.. tallyheap EXCLUDE_FROM_ALL)

add_executable(gpu-check ../main.c ../scenarios.c ../timing.c work.cu)
target_include_directories(gpu-check PRIVATE ..)
target_link_libraries(gpu-check PRIVATE tallyheap::tallyheap)
add_dependencies(gpu-check tallyheap-check)

add_executable(gpu-misuse ../misuse.c work.cu)
target_include_directories(gpu-misuse PRIVATE ..)
target_link_libraries(gpu-misuse PRIVATE tallyheap::tallyheap)
