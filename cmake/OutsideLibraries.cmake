# Finds the program's outside libraries, with or without pkg-config. Each TH_HAS_* becomes 1 or 0.
include(CheckCSourceCompiles)
find_package(PkgConfig QUIET)

# Makes the target outside::`library`, if its files are found. pkg-config knows it as `module`.
function(tallyheap_import library module header)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(hint_${library} QUIET ${module})
  endif()
  find_path(${module}_INCLUDE_DIR ${header} HINTS ${hint_${library}_INCLUDE_DIRS})
  find_library(${module}_LIBRARY ${library} HINTS ${hint_${library}_LIBRARY_DIRS})
  mark_as_advanced(${module}_INCLUDE_DIR ${module}_LIBRARY)
  if(${module}_INCLUDE_DIR AND ${module}_LIBRARY)
    add_library(outside::${library} UNKNOWN IMPORTED)
    set_target_properties(outside::${library} PROPERTIES
      IMPORTED_LOCATION ${${module}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${module}_INCLUDE_DIR})
  endif()
endfunction()

# A copy that is too old, or that this compiler cannot link, counts as missing.
function(tallyheap_try result target header statement)
  set(${result} 0 PARENT_SCOPE)
  if(NOT TARGET ${target})
    return()
  endif()
  set(CMAKE_REQUIRED_LIBRARIES ${target})
  check_c_source_compiles("#include <${header}>\nint main(void) { ${statement}; }" ${result}_LINKS)
  if(${result}_LINKS)
    set(${result} 1 PARENT_SCOPE)
  else()
    unset(${result}_LINKS CACHE) # so that the next run sees an upgrade
  endif()
endfunction()

tallyheap_import(jansson jansson jansson.h)
tallyheap_try(TH_HAS_JANSSON outside::jansson jansson.h
  "_Static_assert(JANSSON_VERSION_HEX >= 0x020b00, \"2.11\"); return !json_object()")

find_package(ZLIB QUIET)
tallyheap_try(TH_HAS_ZLIB ZLIB::ZLIB zlib.h "return !zlibVersion()")

tallyheap_import(dw libdw elfutils/libdwfl.h)
tallyheap_try(TH_HAS_LIBDW outside::dw elfutils/libdwfl.h "return !dwfl_begin(0)")
