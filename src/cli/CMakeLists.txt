find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c ../analysis/*.c)
list(REMOVE_ITEM cli_sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)

# The fuzzers link this too. The library hides its own copy of size_text.c.
add_library(tallyheap_commands STATIC ${cli_sources} ../base/size_text.c)
tallyheap_target_defaults(tallyheap_commands)
include(${PROJECT_SOURCE_DIR}/cmake/Page.cmake)
tallyheap_add_page(tallyheap_commands)
target_include_directories(tallyheap_commands PUBLIC ..)
target_link_libraries(tallyheap_commands PUBLIC tallyheap::tallyheap PkgConfig::JANSSON ZLIB::ZLIB)
target_link_libraries(tallyheap_commands PRIVATE tallyheap_suite)

add_executable(tallyheap_cli main.c)
tallyheap_target_defaults(tallyheap_cli)
target_link_libraries(tallyheap_cli PRIVATE tallyheap_commands)
set_target_properties(tallyheap_cli PROPERTIES
  OUTPUT_NAME tallyheap
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN/../lib")

pkg_check_modules(LIBDW IMPORTED_TARGET libdw)
if(LIBDW_FOUND)
  set_source_files_properties(../analysis/read/symbols.c PROPERTIES COMPILE_DEFINITIONS TH_HAS_LIBDW)
  target_link_libraries(tallyheap_commands PRIVATE PkgConfig::LIBDW)
endif()
