/* A backend table that has been checked, with its defaults filled in. */
#ifndef TH_BACKEND_DRIVER_H
#define TH_BACKEND_DRIVER_H

#include "base/callout.h"
#include "base/status.h"

#include <stdatomic.h>
#include <tallyheap/backend.h>

enum { TH_NAME_SIZE = 48, TH_IDENTITY_SIZE = 64 };

typedef struct th_driver {
    tally_backend table;
    char name[TH_NAME_SIZE];
    char identity[TH_IDENTITY_SIZE]; /* empty if the backend gave none */
    _Atomic uint64_t segments;       /* and extents, held by the device's pools and arenas */
    _Atomic uint64_t addresses;      /* reserved, in bytes */
    uint64_t page;                   /* the unit of all sizes that the backend sees */
    /* A vendor's driver shares its queues with a forked child, but not its threads. A call there
     * may hang, or disturb the parent, so none is made. */
    bool is_lost_at_fork, is_lost;
    _Atomic(void *) spare_event; /* one that the backend failed to destroy, or NULL */
} th_driver;

tally_status th_driver_init(th_driver *driver, const tally_backend *backend);
void th_driver_close(const th_driver *driver);

/* Words a callback's failure, and narrows it to out of memory, host memory or a driver error. */
tally_status th_driver_result(const th_driver *driver, const char *callback, tally_status status);

static inline tally_status th_driver_returned(tally_status status) {
    th_callout_end();
    return status;
}

#define TH_DRIVER_CALLBACK(driver, callback, ...)                                                  \
    (th_callout_begin("a backend"),                                                                \
     th_driver_returned((driver)->table.callback((driver)->table.context, __VA_ARGS__)))
#define TH_DRIVER_CALL(driver, callback, ...)                                                      \
    ((driver)->is_lost                                                                             \
         ? th_fail_forked((driver)->name)                                                          \
         : th_driver_result(driver, #callback, TH_DRIVER_CALLBACK(driver, callback, __VA_ARGS__)))

tally_status th_fail_forked(const char *name);

/* These keep within the backend's bounds. The first two may wait for the device. */
tally_status th_driver_allocate(th_driver *driver, uint64_t size, uint64_t *address);
tally_status th_driver_free(th_driver *driver, uint64_t address, uint64_t size);
tally_status th_driver_create(th_driver *driver, uint64_t size, uint64_t *extent);
tally_status th_driver_release(th_driver *driver, uint64_t extent, uint64_t size);
tally_status th_driver_reserve(th_driver *driver, uint64_t size, uint64_t *address);
tally_status th_driver_unreserve(th_driver *driver, uint64_t address, uint64_t size);
bool th_driver_is_out_of_segments(const th_driver *driver);

/* Blocks the host until all queued work has finished. The backend has synchronize_device. */
tally_status th_driver_synchronize(const th_driver *driver);
/* Has the backend give the driver the work that waits on the host, if it keeps any. The caller
 * holds no lock. The second fails if the backend declines; `purpose` completes "cannot ...". */
tally_status th_driver_drain(const th_driver *driver, bool *is_drained);
tally_status th_driver_require_drain(const th_driver *driver, const char *purpose);
/* Blocks the host until the work queued on `stream` has finished. */
tally_status th_driver_await(th_driver *driver, tally_stream stream);

/* Never fails: what the backend cannot say is TALLY_UNSET. */
void th_driver_memory_info(const th_driver *driver, int64_t *free_bytes, int64_t *total_bytes);

static inline bool th_driver_has_virtual_memory(const th_driver *driver) {
    return driver->table.reserve != NULL;
}

static inline bool th_driver_is_synchronous(const th_driver *driver) {
    return (driver->table.flags & TALLY_BACKEND_SYNCHRONOUS) != 0;
}

static inline bool th_driver_has_events(const th_driver *driver) {
    return driver->table.event_record != NULL && !th_driver_is_synchronous(driver);
}

#endif
