include(${PROJECT_SOURCE_DIR}/cmake/OutsideLibraries.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Page.cmake)

# The fuzzers link this too. The library hides its own copy of size_text.c.
add_library(tallyheap_commands STATIC ../base/size_text.c ../place/index.c ../place/carve.c)
tallyheap_target_defaults(tallyheap_commands)
target_include_directories(tallyheap_commands PUBLIC ..)
target_link_libraries(tallyheap_commands PUBLIC tallyheap::tallyheap PRIVATE tallyheap_suite)
foreach(part TH_HAS_JANSSON TH_HAS_ZLIB TH_HAS_LIBDW TH_HAS_DYGRAPHS)
  target_compile_definitions(tallyheap_commands PUBLIC ${part}=${${part}})
endforeach()

if(TH_HAS_JANSSON AND TH_HAS_ZLIB)
  file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c ../analysis/*.c)
  list(APPEND cli_sources ../dry_run/cards.c ../dry_run/order.c)
  list(REMOVE_ITEM cli_sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
  tallyheap_add_page(tallyheap_commands)
  target_link_libraries(tallyheap_commands PUBLIC outside::jansson ZLIB::ZLIB)
  target_link_libraries(tallyheap_commands PRIVATE resolv) # the part of glibc that has base64
  if(TH_HAS_LIBDW)
    target_link_libraries(tallyheap_commands PRIVATE outside::dw)
  endif()
elseif(TALLYHEAP_BUILD_TESTS)
  message(FATAL_ERROR "The tests of the program need Jansson 2.11 and zlib.")
else()
  file(GLOB cli_sources CONFIGURE_DEPENDS run*.c)
  list(APPEND cli_sources arguments.c check.c child.c left_out.c output.c package.c)
  message(WARNING "Jansson 2.11 or zlib was not found, so the program has only the commands "
    "run and check. `tallyheap --help` says how to get the others.")
endif()
target_sources(tallyheap_commands PRIVATE ${cli_sources})

add_executable(tallyheap_cli main.c)
tallyheap_target_defaults(tallyheap_cli)
target_link_libraries(tallyheap_cli PRIVATE tallyheap_commands)
set_target_properties(tallyheap_cli PROPERTIES
  OUTPUT_NAME tallyheap
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN/../lib")
if(SKBUILD)
  # A user without root has the libraries where the loader does not look.
  set_target_properties(tallyheap_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
