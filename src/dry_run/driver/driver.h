/* What the files of the byte-less driver ask of each other. */
#ifndef TH_DRY_RUN_DRIVER_DRIVER_H
#define TH_DRY_RUN_DRIVER_DRIVER_H

#include "dry_run/driver/api.h"
#include "dry_run/driver/standin.h"
#include "dry_run/order.h"

/* The one lock, over memory, the table of streams and graphs. Unlocking gives `code` back. */
void th_standin_lock(void);
int th_standin_unlock(int code);
/* Zeroed. Stops the run if the host has none. */
void *th_standin_record(size_t size);

/* ---- addresses.c. The caller holds the lock, except for th_standin_is_device. ---- */

/* Gives 0 if no range is large enough. */
uint64_t th_standin_take_addresses(uint64_t size);
void th_standin_return_addresses(uint64_t start, uint64_t size);
bool th_standin_is_device(uint64_t address);
/* The size of the allocation or mapping that starts in a device address's page, or 0. */
uint64_t *th_standin_size_at(uint64_t address);
/* Makes device memory read as zeros, and gives its whole pages back to the host. Needs no lock. */
void th_standin_discard(uint64_t start, uint64_t size);
void th_standin_leave_parents_memory(void);

/* ---- pinned.c ---- */

bool th_standin_is_pinned(uint64_t address);

/* ---- streams.c and graphs.c ---- */

typedef struct th_standin_work {
    /* NULL for a kernel, which does nothing. */
    void (*run)(const struct th_standin_work *);
    uint64_t target, source, size;
    th_cu_host_function function;
} th_standin_work;

static inline size_t th_standin_stream_index(th_cu_stream stream) {
    return (uintptr_t)stream / (uintptr_t)th_standin_stream(1);
}

/* Runs the work at once, or adds it to the graph that the stream is capturing. */
int th_standin_submit(th_cu_stream stream, th_standin_work work);
/* The serial number of the capture that a stream is in, or 0. */
uint64_t th_standin_capture_of(th_cu_stream stream);
/* Does nothing if that capture has ended. */
void th_standin_join_capture(th_cu_stream stream, uint64_t capture);

#endif
