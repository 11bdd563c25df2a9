# The manual page is made from the program's own --help, so the two cannot disagree.
if(TALLYHEAP_SANITIZE OR (CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR))
  message(STATUS "No manual page: the program may not run during this build")
  return()
endif()

set(page ${PROJECT_BINARY_DIR}/tallyheap.1)
set(template ${CMAKE_CURRENT_LIST_DIR}/tallyheap.1.in)
set(writer ${CMAKE_CURRENT_LIST_DIR}/WriteManualPage.cmake)
add_custom_command(OUTPUT ${page} DEPENDS tallyheap_cli ${template} ${writer}
  COMMAND ${CMAKE_COMMAND} "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
    -DPROGRAM=$<TARGET_FILE:tallyheap_cli> -DVERSION=${PROJECT_VERSION}
    -DTEMPLATE=${template} -DPAGE=${page} -P ${writer}
  VERBATIM)
add_custom_target(tallyheap_manual ALL DEPENDS ${page})

install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
  PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
