set(analysis ${PROJECT_SOURCE_DIR}/src/analysis)
file(GLOB model_sources CONFIGURE_DEPENDS ${analysis}/support/*.c ${analysis}/model/*.c)
file(GLOB replay_sources CONFIGURE_DEPENDS ${analysis}/replay/*.c)

tallyheap_add_test(test_replay_engine test_replay_engine.c ${model_sources} ${replay_sources})
# The test stands between the replay and the library, to watch it and to plant faults.
target_link_options(test_replay_engine PRIVATE LINKER:--wrap=tally_sim_launch)

list(APPEND reader_sources csv.c csv_header.c frame_text.c lifetimes.c memscope.c memscope_rows.c
  memscope_workspaces.c pickle.c
  snapshot.c snapshot_annotations.c snapshot_gaps.c snapshot_stacks.c snapshot_trace.c value.c)
list(TRANSFORM reader_sources PREPEND ${analysis}/read/)
tallyheap_add_test(test_damaged_traces test_damaged_traces.c ${model_sources} ${reader_sources})

add_executable(leaky_program ../cli/leaky_program.c)
tallyheap_target_defaults(leaky_program)
target_compile_options(leaky_program PRIVATE -g)
target_link_libraries(leaky_program PRIVATE tallyheap::tallyheap)
set_target_properties(leaky_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
