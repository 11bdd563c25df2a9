# Compiles the files of the HTML report into a program. The plotting library comes from its package.
set(dygraphs_release 2.2)
find_file(TALLYHEAP_DYGRAPHS dygraph.min.js
  PATHS /usr/share/javascript/dygraphs /usr/local/share/javascript/dygraphs NO_DEFAULT_PATH
  DOC "dygraph.min.js of dygraphs ${dygraphs_release}, for the timeline of tallyheap report --html")

# Appends a C array of the files' bytes to the variable `arrays`.
function(tallyheap_embed name)
  set(hex "")
  foreach(path ${ARGN})
    file(READ ${path} content HEX)
    string(APPEND hex ${content})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  set(arrays "${arrays}const unsigned char ${name}[] = {${bytes}0};\n" PARENT_SCOPE)
endfunction()

function(tallyheap_add_page target)
  set(library "")
  if(TALLYHEAP_DYGRAPHS)
    file(READ ${TALLYHEAP_DYGRAPHS} notice LIMIT 200)
    if(notice MATCHES "dygraphs/blob/v${dygraphs_release}\\.")
      set(library ${TALLYHEAP_DYGRAPHS})
    endif()
  endif()
  if(NOT library)
    message(WARNING "dygraphs ${dygraphs_release} was not found, so the timeline of HTML reports will "
      "not zoom. Install libjs-dygraphs, or set TALLYHEAP_DYGRAPHS to its dygraph.min.js.")
  endif()

  set(page ${PROJECT_SOURCE_DIR}/src/analysis/page)
  set(scripts elements.js tables.js timeline.js flame.js map.js main.js)
  list(TRANSFORM scripts PREPEND ${page}/)
  set(arrays "")
  tallyheap_embed(th_page_style ${page}/page.css)
  tallyheap_embed(th_page_body ${page}/body.html)
  tallyheap_embed(th_page_script ${scripts})
  tallyheap_embed(th_page_library ${library})
  file(CONFIGURE OUTPUT page_files.c CONTENT "@arrays@" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.c)
endfunction()
