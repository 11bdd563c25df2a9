# A folder of their own, so that LD_LIBRARY_PATH can name it and nothing finds them by accident.
file(GLOB model_sources CONFIGURE_DEPENDS model/*.c)
add_library(standin_model OBJECT ${model_sources})
tallyheap_target_defaults(standin_model)

function(add_standin vendor file_name)
  add_library(standin_${vendor} SHARED ${vendor}.c $<TARGET_OBJECTS:standin_model>)
  tallyheap_target_defaults(standin_${vendor})
  set_target_properties(standin_${vendor} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins
    OUTPUT_NAME ${file_name}
    PREFIX ""
    SUFFIX "")
  target_include_directories(standin_${vendor} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(standin_${vendor} PRIVATE Threads::Threads)
  target_link_options(standin_${vendor} PRIVATE LINKER:-Bsymbolic-functions)
endfunction()

add_standin(cuda libcuda.so.1)
set(dry_run ${PROJECT_SOURCE_DIR}/src/dry_run)
target_sources(standin_cuda PRIVATE cuda_frameworks.c ${dry_run}/order.c
  ${dry_run}/driver/entry_points.c ${dry_run}/driver/properties.c ${dry_run}/driver/unknown.c)
target_link_libraries(standin_cuda PRIVATE ${CMAKE_DL_LIBS})
add_standin(ascend libacl_rt.so)
add_standin(hip libamdhip64.so.6)

# PyTorch's tests preload this, so like the stand-in runtime it needs no sanitizer's library.
add_library(standin_cudnn_search MODULE cudnn_search.c)
set_target_properties(standin_cudnn_search PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins)
add_dependencies(standin_cuda standin_cudnn_search)

# For tests/torch_npu. A folder of its own, since the backend would take libascendcl for a driver.
set(cann ${PROJECT_BINARY_DIR}/standins/cann)
add_library(standin_cann SHARED ../torch_npu/cann.c)
tallyheap_target_defaults(standin_cann)
set_target_properties(standin_cann PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${cann} OUTPUT_NAME ascendcl)
target_link_libraries(standin_cann PRIVATE standin_ascend ${CMAKE_DL_LIBS})
file(MAKE_DIRECTORY ${cann})
foreach(name hccl acl_op_compiler acl_tdt_channel ge_runner graph)
  file(CREATE_LINK libascendcl.so ${cann}/lib${name}.so SYMBOLIC)
endforeach()
