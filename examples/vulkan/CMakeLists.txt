cmake_minimum_required(VERSION 3.21)
project(vulkan_backend C)

if(NOT TARGET tallyheap::tallyheap)
  find_package(tallyheap 0.1 REQUIRED)
endif()
find_package(Vulkan 1.3 REQUIRED)
find_package(Threads REQUIRED)

add_library(vulkan_backend SHARED backend.c device.c memory.c streams.c transfers.c)
target_include_directories(vulkan_backend PUBLIC .)
target_link_libraries(vulkan_backend PUBLIC tallyheap::tallyheap Vulkan::Vulkan Threads::Threads)

add_executable(use_vulkan use_vulkan.c kernel.c)
target_link_libraries(use_vulkan PRIVATE vulkan_backend)

find_program(GLSLANG NAMES glslang glslangValidator)
if(GLSLANG)
  add_custom_command(OUTPUT kernel.spv DEPENDS kernel.comp
    COMMAND ${GLSLANG} --quiet --target-env vulkan1.2 -o kernel.spv ${PROJECT_SOURCE_DIR}/kernel.comp)
  add_custom_target(kernel ALL DEPENDS kernel.spv)
else()
  message(STATUS "glslang was not found, so use_vulkan will have no shader to run")
endif()
