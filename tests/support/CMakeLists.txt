add_library(test_support STATIC books.c check.c rig.c scratch.c)
tallyheap_target_defaults(test_support)
target_link_libraries(test_support PUBLIC tallyheap::static PkgConfig::CMOCKA Threads::Threads)
