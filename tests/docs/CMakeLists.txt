# test_examples.py builds each of these with its page. This copy is for clang-tidy and the warnings.
file(GLOB contexts CONFIGURE_DEPENDS context/*.c)
if(CMAKE_CROSSCOMPILING)
  list(FILTER contexts EXCLUDE REGEX "devices\\.c$")
endif()
add_library(docs_contexts OBJECT ${contexts})
tallyheap_target_defaults(docs_contexts)
target_link_libraries(docs_contexts PRIVATE tallyheap::tallyheap)
