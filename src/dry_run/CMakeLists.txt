# The stand-in GPU. Two of its libraries carry NVIDIA's names, so all lie in a folder of their own.
find_package(Threads REQUIRED)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/dry_run)

# Other programs load these, so they cannot need a sanitizer's runtime.
set(TALLYHEAP_SANITIZE "")

# A wheel cannot hold links, so each library is one file under its soname.
function(tallyheap_add_dry_library target file_name)
  add_library(${target} SHARED ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/order.c)
  tallyheap_target_defaults(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE
    LINKER:-Bsymbolic-functions,--enable-new-dtags,--hash-style=gnu,-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} PREFIX "" SUFFIX ""
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION tallyheap/lib/dry_run COMPONENT python)
  elseif(TALLYHEAP_INSTALL AND TALLYHEAP_BUILD_CLI)
    install(TARGETS ${target}
      LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tallyheap/python/tallyheap/lib/dry_run)
  endif()
  if(TARGET tallyheap_cli)
    add_dependencies(tallyheap_cli ${target})
  endif()
endfunction()

file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c)
list(FILTER driver_sources EXCLUDE REGEX "/nvml\\.c$")
tallyheap_add_dry_library(tallyheap_dry_driver libcuda.so.1 ${driver_sources} cards.c)

tallyheap_add_dry_library(tallyheap_dry_nvml libnvidia-ml.so.1 driver/nvml.c)
target_link_libraries(tallyheap_dry_nvml PRIVATE tallyheap_dry_driver)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c libraries/*.c)
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/runtime/versions.map)
tallyheap_add_dry_library(tallyheap_dry_runtime libtallyheap_cudart.so ${runtime_sources})
target_link_libraries(tallyheap_dry_runtime PRIVATE tallyheap_dry_driver)
target_link_options(tallyheap_dry_runtime PRIVATE LINKER:--version-script=${versions})
set_target_properties(tallyheap_dry_runtime PROPERTIES LINK_DEPENDS ${versions})

tallyheap_add_dry_library(tallyheap_dry_audit libtallyheap_audit.so
  loader/audit.c loader/symbols.c driver/unknown.c)

add_subdirectory(guard)
