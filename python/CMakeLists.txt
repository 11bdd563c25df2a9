# NumPy's data handler, the way into ONNX Runtime's module, and the reader of Python's stacks. They
# include no header of those projects, so they suit all versions.
add_library(tallyheap_numpy MODULE native/numpy_handler.c native/numpy_observer.c)
add_library(tallyheap_onnxruntime MODULE native/onnxruntime_entry.c)
add_library(tallyheap_stack MODULE native/python_stack.c native/python_frames.c
  native/python_lines.c native/backward_thread.c native/pytorch_calls.c native/python_drain.c)
set(native_modules tallyheap_numpy tallyheap_onnxruntime tallyheap_stack)
foreach(module ${native_modules})
  tallyheap_target_defaults(${module})
  target_link_libraries(${module} PRIVATE tallyheap::tallyheap)
  set_target_properties(${module} PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN")
endforeach()

# The package has one layout wherever it is: bin/, lib/ and include/ lie inside it.
if(SKBUILD)
  install(TARGETS tallyheap_cli RUNTIME DESTINATION tallyheap/bin COMPONENT python)
  install(TARGETS ${native_modules} LIBRARY DESTINATION tallyheap/lib COMPONENT python)
  # A wheel cannot hold links, so the library goes in once, under its soname.
  install(FILES $<TARGET_FILE:tallyheap> DESTINATION tallyheap/lib
    RENAME $<TARGET_SONAME_FILE_NAME:tallyheap> COMPONENT python)
  install(DIRECTORY ../include DESTINATION tallyheap COMPONENT python)
  return()
endif()

set(stage ${PROJECT_BINARY_DIR}/python/tallyheap)
set(staged_files)

macro(stage_files from to)
  file(GLOB_RECURSE names RELATIVE ${from} CONFIGURE_DEPENDS
    ${from}/*.py ${from}/*.typed ${from}/*.cpp ${from}/*.h)
  foreach(name ${names})
    add_custom_command(OUTPUT ${to}/${name} DEPENDS ${from}/${name} COMMENT ""
      COMMAND ${CMAKE_COMMAND} -E copy ${from}/${name} ${to}/${name} VERBATIM)
    list(APPEND staged_files ${to}/${name})
  endforeach()
endmacro()

stage_files(${CMAKE_CURRENT_SOURCE_DIR}/tallyheap ${stage})
stage_files(${CMAKE_CURRENT_SOURCE_DIR}/pytest_tallyheap ${PROJECT_BINARY_DIR}/python/pytest_tallyheap)
stage_files(${PROJECT_SOURCE_DIR}/include ${stage}/include)
add_custom_target(tallyheap_python ALL DEPENDS ${staged_files})
add_dependencies(tallyheap_python ${native_modules})
add_dependencies(tallyheap_cli tallyheap_python)

file(MAKE_DIRECTORY ${stage})
file(CREATE_LINK ../../lib ${stage}/lib SYMBOLIC)
file(CREATE_LINK ../../bin ${stage}/bin SYMBOLIC)

if(TALLYHEAP_INSTALL)
  set(package ${CMAKE_INSTALL_LIBDIR}/tallyheap/python/tallyheap)
  install(DIRECTORY tallyheap/ ../include DESTINATION ${package} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY pytest_tallyheap DESTINATION ${package}/.. PATTERN __pycache__ EXCLUDE)
  install(TARGETS ${native_modules} LIBRARY DESTINATION ${package}/lib)
  install(TARGETS tallyheap_cli RUNTIME DESTINATION ${package}/bin)
  # A link and not a copy, so that C and Python in one process keep one set of books.
  tallyheap_install_link(${CMAKE_INSTALL_LIBDIR}/libtallyheap.so.0 ${package}/lib)
  tallyheap_install_link(${package}/bin/tallyheap ${CMAKE_INSTALL_BINDIR})
endif()
