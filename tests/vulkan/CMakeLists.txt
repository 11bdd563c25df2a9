# The tests and `make check-gpu` build this as a project of its own, against an installed tallyheap.
# In tallyheap's own build it is there for the warnings and for clang-tidy.
cmake_minimum_required(VERSION 3.21)
project(tallyheap_vulkan_tests C)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tallyheap 0.1 REQUIRED)
else()
  find_package(Vulkan 1.3 QUIET)
  if(NOT Vulkan_FOUND)
    return()
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

set(example ${PROJECT_SOURCE_DIR}/../../examples/vulkan)
add_subdirectory(${example} example)
find_package(Vulkan 1.3 REQUIRED)

add_executable(vulkan_scenarios scenarios.c ${example}/kernel.c)
target_link_libraries(vulkan_scenarios PRIVATE vulkan_backend ${CMAKE_DL_LIBS})
target_compile_definitions(vulkan_scenarios PRIVATE _GNU_SOURCE)

# It calls the loader only through dlsym, which a linker would take for no need of it.
add_library(vulkan_card MODULE card_memory.c card_queues.c)
target_link_options(vulkan_card PRIVATE LINKER:--no-as-needed)
target_link_libraries(vulkan_card PRIVATE Vulkan::Vulkan ${CMAKE_DL_LIBS})
target_compile_definitions(vulkan_card PRIVATE _GNU_SOURCE)

if(NOT PROJECT_IS_TOP_LEVEL)
  foreach(target vulkan_backend use_vulkan vulkan_scenarios vulkan_card)
    tallyheap_target_defaults(${target})
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET default)
  endforeach()
endif()
