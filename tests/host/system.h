/* The system as the library sees it in these tests: a clock that stands until it is moved, a
 * machine of 64 GiB with 8 GiB of swap, and files of the test's own under /proc/self and /sys. */
#ifndef TESTS_HOST_SYSTEM_H
#define TESTS_HOST_SYSTEM_H

#include "support/rig.h"

#define MACHINE_RAM (64 * GIB)
#define MACHINE_SWAP (8 * GIB)

void pass_seconds(int seconds);
/* Neither string is copied. Of the files that tell of cgroups, only those that were put exist. */
void put_file(const char *path, const char *text);
void remove_files(void);
/* Calls of madvise, mincore and fopen. */
int64_t kernel_questions(void);

/* Without the pages that files back. */
int64_t resident_bytes(void);
/* Allocates, and writes the value to every byte. */
void *touched(tally_allocator *pool, int64_t size, char value);
bool holds_only(const void *block, int64_t size, char value);

/* A cmocka entry whose state is a new pool that is the CPU's default, in a process with no cgroup.
 */
#define ON_NEW_POOL(test) cmocka_unit_test_setup_teardown(test, open_pool, close_pool)
int open_pool(void **state);
int close_pool(void **state);

#endif
