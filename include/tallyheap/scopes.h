/* Scopes measure a stretch of time, and tags split live bytes by purpose.
 *
 * Given a wrapper, these calls act on the allocator at the bottom of its stack. Tags need that to
 * be one of the library's caching allocators, and otherwise give TALLY_ERROR_UNSUPPORTED. */
#ifndef TALLYHEAP_SCOPES_H
#define TALLYHEAP_SCOPES_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Scopes ---- */

/* It sees the calls of all threads. Neither a reset nor another scope disturbs it, and it adds
 * nothing to the cost of an allocation. */
typedef struct tally_scope tally_scope;

typedef struct tally_scope_gauge {
    int64_t start; /* the value when the scope opened */
    int64_t net;   /* the change since then, which may be negative */
    int64_t peak;  /* the highest that `net` has been */
} tally_scope_gauge;

/* The quantities and counts of tally_stats, since the scope opened. In foreign mode, all but
 * `blocks`, `requested`, num_allocs, num_frees and num_ooms are TALLY_UNSET. */
typedef struct tally_scope_stats {
    uint64_t struct_size;
    tally_scope_gauge blocks, requested, allocated, pending, cached, committed;
    int64_t num_allocs;
    int64_t num_frees;
    int64_t num_cache_hits;
    int64_t num_driver_allocs;
    int64_t num_driver_frees;
    int64_t num_retries;
    int64_t num_ooms;
} tally_scope_stats;

TALLY_API tally_status tally_scope_open(tally_allocator *allocator, tally_scope **scope);
/* A scope that outlives its allocator keeps its last figures. While a pool is being destroyed, no
 * other thread may use its scopes. */
TALLY_API tally_status tally_scope_read(tally_scope *scope, tally_scope_stats *stats);
/* Reads the scope, unless `stats` is NULL, and destroys it. Scopes may close in any order. */
TALLY_API tally_status tally_scope_close(tally_scope *scope, tally_scope_stats *stats);

/* A scope on the default allocator of every device. One that becomes a default later, as when a
 * device opens, is measured from that moment. */
typedef struct tally_scope_set tally_scope_set;

/* Runs with no lock held. `stats` is NULL for an allocator that supports no scopes. */
typedef void (*tally_scope_visitor)(void *context, const char *device,
                                    const tally_scope_stats *stats);

TALLY_API tally_status tally_scope_set_open(tally_scope_set **set);
/* Destroys the set, and shows each of its scopes to `visitor`, which may be NULL. A device has
 * several if overrides gave it other books. TALLY_ERROR_HOST_MEMORY means that an allocator was
 * missed: the set is destroyed, and nothing is shown. */
TALLY_API tally_status tally_scope_set_close(tally_scope_set *set, tally_scope_visitor visitor,
                                             void *context);

/* ---- Tags ---- */

/* The tag of every block that has no other. NULL means the same. */
#define TALLY_UNTAGGED "untagged"

/* Tags the blocks that this thread allocates from now on, until it sets another tag or exits. A
 * name has 1 to 255 bytes and is copied; an allocator takes 1024 names. `previous`, unless NULL,
 * receives the former tag, valid as long as the allocator. */
TALLY_API tally_status tally_set_thread_tag(tally_allocator *allocator, const char *tag,
                                            const char **previous);
/* The same for the default allocator of every device, also of one that opens later. NULL ends it.
 * A tag from tally_set_thread_tag, even TALLY_UNTAGGED, takes precedence on its allocator. There
 * NULL stands for the common tag, both as `tag` and in `previous`. */
TALLY_API tally_status tally_set_common_tag(const char *tag);
/* Moves one live block to a tag. */
TALLY_API tally_status tally_set_block_tag(tally_allocator *allocator, void *pointer,
                                           const char *tag);

/* Live blocks. tally_reset_peaks resets the peaks, which are TALLY_UNSET for TALLY_UNTAGGED. */
typedef struct tally_tag_stats {
    uint64_t struct_size;
    const char *name; /* valid as long as the allocator */
    int64_t blocks;
    int64_t requested_bytes, peak_requested_bytes;
    int64_t allocated_bytes, peak_allocated_bytes;
} tally_tag_stats;

/* Writes up to `capacity` tags in one consistent state, and sets *count to the number that exist.
 * TALLY_UNTAGGED comes first, then the others in order of first use, and together they add up to
 * the books. Only tags[0] needs its struct_size set. */
TALLY_API tally_status tally_get_tag_stats(tally_allocator *allocator, tally_tag_stats *tags,
                                           uint64_t capacity, uint64_t *count);

#ifdef __cplusplus
}
#endif
#endif
