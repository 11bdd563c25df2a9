# The harness and tallyheap's own programs. bench/peers.py builds the others.
find_package(Threads REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

function(tallyheap_bench_defaults target)
  tallyheap_target_defaults(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endfunction()

add_library(bench_harness STATIC harness/main.c harness/support.c harness/loops.c harness/turns.c
  harness/playback.c harness/replay.c harness/once.c)
tallyheap_bench_defaults(bench_harness)
target_link_libraries(bench_harness PUBLIC tallyheap_dry_driver Threads::Threads m)
# An RPATH, which outranks a real driver in LD_LIBRARY_PATH.
target_link_options(bench_harness INTERFACE LINKER:--disable-new-dtags)

function(tallyheap_add_subject name)
  add_executable(ops-${name} subjects/tallyheap.c)
  tallyheap_target_defaults(ops-${name})
  target_compile_definitions(ops-${name} PRIVATE ${ARGN})
  target_link_libraries(ops-${name} PRIVATE bench_harness tallyheap::tallyheap)
endfunction()

tallyheap_add_subject(tallyheap)
tallyheap_add_subject(tallyheap-declared DECLARED)
tallyheap_add_subject(cpu-front-door FRONT_DOOR)
tallyheap_add_subject(cpu-counted FRONT_DOOR COUNTED)
tallyheap_add_subject(scoped SCOPED)
tallyheap_add_subject(tagged TAGGED)

add_executable(scale scale.c)
tallyheap_target_defaults(scale)
target_link_libraries(scale PRIVATE bench_harness tallyheap::tallyheap)

add_executable(query-workers query_workers.c)
tallyheap_target_defaults(query-workers)
target_link_libraries(query-workers PRIVATE tallyheap::tallyheap)

find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)
find_package(ZLIB REQUIRED)
file(GLOB reader_sources CONFIGURE_DEPENDS
  ../src/analysis/model/*.c ../src/analysis/read/*.c ../src/analysis/support/*.c)
add_executable(flatten harness/flatten.c ${reader_sources} ../src/analysis/replay/script.c
  ../src/analysis/replay/shortage.c ../src/analysis/replay/private_memory.c ../src/base/size_text.c)
tallyheap_bench_defaults(flatten)
target_link_libraries(flatten PRIVATE tallyheap::tallyheap PkgConfig::JANSSON ZLIB::ZLIB resolv)

add_executable(record-events record_events.c)
tallyheap_target_defaults(record-events)
target_link_libraries(record-events PRIVATE tallyheap::tallyheap)

add_executable(long-trace long_trace.c)
tallyheap_target_defaults(long-trace)
target_link_libraries(long-trace PRIVATE tallyheap::tallyheap)
