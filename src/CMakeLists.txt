find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  base/*.c place/*.c ledger/*.c backend/*.c observe/*.c ipc/*.c pool/*.c wrap/*.c device/*.c)

add_library(tallyheap_objects OBJECT ${library_sources})
tallyheap_target_defaults(tallyheap_objects)
target_include_directories(tallyheap_objects PRIVATE . ../include)
target_compile_options(tallyheap_objects PRIVATE -fno-semantic-interposition)
# Pairing pointer stores in vector registers makes the warm path longer, and stalls later loads.
set_source_files_properties(pool/serve/hit.c PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
# ONNX Runtime hears of a failed allocation by a C++ exception, which passes through this file.
set_source_files_properties(device/onnxruntime.c PROPERTIES COMPILE_OPTIONS -fexceptions)

add_library(tallyheap SHARED $<TARGET_OBJECTS:tallyheap_objects>)
add_library(tallyheap_static STATIC $<TARGET_OBJECTS:tallyheap_objects>)
add_library(tallyheap::tallyheap ALIAS tallyheap)
add_library(tallyheap::static ALIAS tallyheap_static)

foreach(library tallyheap tallyheap_static)
  tallyheap_target_defaults(${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tallyheap)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

set_target_properties(tallyheap PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# Blocks and fork handlers outlive whoever loaded the library, so dlclose must leave it in place.
target_link_options(tallyheap PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/tallyheap.map)
target_link_options(tallyheap PRIVATE LINKER:--version-script=${version_script})
set_target_properties(tallyheap PROPERTIES LINK_DEPENDS ${version_script})
