/* Structs that start with their size, so that callers may be older or newer than the library. */
#ifndef TH_BASE_SIZED_H
#define TH_BASE_SIZED_H

#include "base/status.h"

/* Copies as much of `ours` as the caller's struct holds. Its struct_size stays as it is, and
 * the fields that we do not know become TALLY_UNSET. */
tally_status th_sized_write(void *theirs, const void *ours, size_t our_size, const char *name);
/* The same, with another value for those fields. */
tally_status th_sized_write_filled(void *theirs, const void *ours, size_t our_size,
                                   const char *name, int64_t unknown);
/* Copies the caller's struct, and zeroes the fields that it lacks. */
tally_status th_sized_read(void *ours, size_t our_size, const void *theirs, const char *name);

#endif
