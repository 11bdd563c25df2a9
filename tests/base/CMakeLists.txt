# It has its own copy of the locks, so that their checks are tested in every build.
set(base ${PROJECT_SOURCE_DIR}/src/base)
tallyheap_add_test(test_lock_checks test_lock_checks.c ${base}/lock.c ${base}/lock_checks.c
  ${base}/fork.c)
target_compile_definitions(test_lock_checks PRIVATE TH_CHECK_LOCKS)
