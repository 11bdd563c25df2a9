/* What is committed: by one allocator, on one device, and across processes.
 *
 * Each process publishes its totals on the board, a small file in shared memory that only its user
 * can open. TALLYHEAP_BOARD names another folder than /dev/shm, or is "off". Without the board,
 * only the calls that concern other processes fail, with TALLY_ERROR_UNSUPPORTED. */
#ifndef TALLYHEAP_TOTALS_H
#define TALLYHEAP_TOTALS_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- One allocator ---- */

/* In constant time. */
TALLY_API tally_status tally_get_committed(tally_allocator *allocator, int64_t *bytes);

/* ---- One device in this process ---- */

/* All but external memory is committed. */
enum {
    TALLY_TERM_POOLS = 0,
    TALLY_TERM_WORKSPACES = 1,
    TALLY_TERM_ARENA = 2,
    TALLY_TERM_EXTERNAL = 3
};

/* Pools and workspaces take two of these, and arenas and external memory share the rest. */
#define TALLY_MAX_TERMS 32

typedef struct tally_term {
    int64_t kind;
    int64_t bytes;
    char name[48];
} tally_term;

typedef struct tally_totals {
    uint64_t struct_size;
    int64_t committed_bytes;
    int64_t external_bytes;
    int64_t footprint_bytes;      /* committed + external: the sum of the terms */
    int64_t peak_committed_bytes; /* both peaks are TALLY_UNSET in a sum */
    int64_t peak_footprint_bytes;
    int64_t process_count; /* how many processes have the device open */
    char device[48];       /* its name in the process that holds the memory; empty in a sum */
    char identity[64];     /* the same in every process */
    int64_t term_count;
    tally_term terms[TALLY_MAX_TERMS]; /* a sum has one of each kind */
    /* The allocated bytes of the blocks that are live in the committed memory, or TALLY_UNSET. They
     * are read beside the other figures, not in the same instant. */
    int64_t live_bytes;
} tally_totals;

/* One consistent, live state. In a forked child it leaves out what the parent had committed. */
TALLY_API tally_status tally_get_totals(tally_device device, tally_totals *totals);
/* Sets the device's two peaks to their current values. Those of its allocators stay. */
TALLY_API tally_status tally_reset_total_peaks(tally_device device);

/* Takes memory straight from the driver, for the caller to lay out, and counts it under `name`.
 * The size is rounded up to whole pages. `address` is what the backend's `allocate` gave. */
TALLY_API tally_status tally_arena_commit(tally_device device, const char *name, uint64_t size,
                                          uint64_t *address);
/* Waits for the work queued on `stream`, then gives the arena back. Order any other stream that
 * uses it before that one. Refused during a graph capture. A device cannot close while it has an
 * arena. */
TALLY_API tally_status tally_arena_release(tally_device device, const char *name,
                                           tally_stream stream);

/* Declares how much the runtime now holds under `name` that it got elsewhere. 0 ends the term. */
TALLY_API tally_status tally_declare_external(tally_device device, const char *name,
                                              uint64_t bytes);

/* ---- Workers: this process's descendants that use the library ---- */

/* Gives this process an id, from 0 up, in place of its pid. A forked child does not inherit it. */
TALLY_API tally_status tally_set_worker_id(int64_t worker_id);

/* One worker, without its own workers. Of several with this id, the nearest generation is meant.
 * `identity` is that of tally_totals, and the device need not be open in this process.
 * Fails with TALLY_ERROR_NO_WORKERS or TALLY_ERROR_UNKNOWN_WORKER. */
TALLY_API tally_status tally_get_worker_totals(const char *identity, int64_t worker_id,
                                               tally_totals *totals);
/* All workers of all generations, without this process. Fails with TALLY_ERROR_NO_WORKERS. */
TALLY_API tally_status tally_sum_worker_totals(const char *identity, tally_totals *totals);

/* `chip` is valid during the call, which runs with no lock held. */
typedef void (*tally_chip_visitor)(void *context, const tally_totals *chip);
/* The same for each chip that a worker has open, in order of identity, and the sum of those, from
 * one reading. Host memory is no chip. `visitor` may be NULL, and is not called on a failure. */
TALLY_API tally_status tally_sum_worker_chips(tally_totals *sum, tally_chip_visitor visitor,
                                              void *context);

enum {
    TALLY_RELATION_SELF = 1 << 0,
    TALLY_RELATION_WORKERS = 1 << 1,
    TALLY_RELATION_OTHERS = 1 << 2
};

typedef struct tally_process {
    uint64_t struct_size;
    int64_t pid;
    int64_t worker_id;
    int64_t relation; /* TALLY_RELATION_SELF, TALLY_RELATION_WORKERS or TALLY_RELATION_OTHERS */
    const char *name;
    int64_t device_count;
    const tally_totals *const *devices;
    /* Both as they were when the process last appeared, opened a device or set its id. */
    int64_t rank;        /* from its launcher's variables, or TALLY_UNSET */
    const char *command; /* its arguments joined by spaces, cut if long; empty if not known */
} tally_process;

/* `process` is valid during the call, which runs with no lock held. Names are raw bytes. */
typedef void (*tally_process_visitor)(void *context, const tally_process *process);
/* Visits this user's live processes whose relation is among `relations`, in no set order.
 * If one of them found the board full, this visits the others and then fails. */
TALLY_API tally_status tally_visit_processes(uint64_t relations, tally_process_visitor visitor,
                                             void *context);

/* ---- How much more can be committed ---- */

typedef struct tally_budget {
    uint64_t struct_size;
    /* capacity - headroom - footprint - unexplained (if that is positive), and at least 0 */
    int64_t available_bytes;
    int64_t capacity_bytes;
    int64_t headroom_bytes;
    int64_t footprint_bytes; /* the sum of the next three */
    int64_t own_bytes;
    int64_t worker_bytes;      /* TALLY_UNSET without the board */
    int64_t other_bytes;       /* this user's other processes; likewise */
    int64_t device_free_bytes; /* the driver's figure, or TALLY_UNSET */
    /* What the driver reports as used, less the footprint, or TALLY_UNSET. It is negative where
     * the driver's figure misses memory that the books know. */
    int64_t unexplained_bytes;
} tally_budget;

/* `capacity` is what all users of the device may fill together, or TALLY_UNSET for the driver's
 * total. Nothing is reserved: processes that ask at the same time are told of the same room. */
TALLY_API tally_status tally_get_budget(tally_device device, int64_t capacity, int64_t headroom,
                                        tally_budget *budget);

#ifdef __cplusplus
}
#endif
#endif
