# Gives one of our own targets the project's language level, warnings and sanitizers.
function(tallyheap_target_defaults target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11
    C_STANDARD_REQUIRED ON
    C_EXTENSIONS OFF
    C_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE $<$<CONFIG:Debug>:TH_CHECK_LOCKS>)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2
    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes -Wmissing-prototypes>
    $<$<BOOL:${TALLYHEAP_WERROR}>:-Werror>)
  if(TALLYHEAP_SANITIZE)
    target_compile_definitions(${target} PRIVATE TH_CHECK_LOCKS)
    target_compile_options(${target} PRIVATE
      -fsanitize=${TALLYHEAP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${TALLYHEAP_SANITIZE})
  endif()
endfunction()
