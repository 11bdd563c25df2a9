foreach(name test_terms test_workers test_board)
  tallyheap_add_test(${name} ${name}.c crew.c)
endforeach()
