file(GLOB guard_sources CONFIGURE_DEPENDS *.c)
tallyheap_add_dry_library(tallyheap_dry_guard libtallyheap_guard.so ${guard_sources})
# Fortified headers define functions that the guard replaces, and its dlopen needs a tail call.
target_compile_options(tallyheap_dry_guard PRIVATE -U_FORTIFY_SOURCE -O2 -foptimize-sibling-calls)
# Its functions run in signal handlers and after vfork, where the loader must not.
target_link_options(tallyheap_dry_guard PRIVATE LINKER:-z,now)
