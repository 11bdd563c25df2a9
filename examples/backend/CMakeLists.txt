cmake_minimum_required(VERSION 3.21)
project(chip C)

if(NOT TARGET tallyheap::tallyheap)
  find_package(tallyheap 0.1 REQUIRED)
endif()

add_library(chip SHARED chip.c)
target_compile_definitions(chip PRIVATE _GNU_SOURCE)
target_link_libraries(chip PUBLIC tallyheap::tallyheap)

add_executable(use_chip use_chip.c)
target_link_libraries(use_chip PRIVATE chip)
