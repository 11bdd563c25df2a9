find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c ../analysis/*.c)

# The library hides its own copy of size_text.c.
add_executable(tallyheap_cli ${cli_sources} ../base/size_text.c)
tallyheap_target_defaults(tallyheap_cli)
include(${PROJECT_SOURCE_DIR}/cmake/Page.cmake)
tallyheap_add_page(tallyheap_cli)
target_include_directories(tallyheap_cli PRIVATE ..)
target_link_libraries(tallyheap_cli PRIVATE tallyheap::tallyheap PkgConfig::JANSSON ZLIB::ZLIB)
target_link_libraries(tallyheap_cli PRIVATE tallyheap_suite)
set_target_properties(tallyheap_cli PROPERTIES
  OUTPUT_NAME tallyheap
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN/../lib")
