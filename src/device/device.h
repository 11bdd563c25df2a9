/* The process's devices. */
#ifndef TH_DEVICE_DEVICE_H
#define TH_DEVICE_DEVICE_H

#include "base/fork.h"
#include "pool/pool.h"

enum { TH_KIND_COUNT = TALLY_KIND_OPENCL + 1, TH_DEVICES_PER_KIND = 64 };

typedef struct th_named_arena th_named_arena;

/* One of a device's pools. The device's lock guards it. */
typedef struct th_member {
    th_link link;
    th_pool *pool;
    unsigned visitors; /* threads that use it with the device's lock dropped */
    bool is_closing;   /* it takes no new visitor */
} th_member;

/* Records are never freed, so a thread may look at one while another closes it. */
typedef struct th_device {
    _Atomic(tally_allocator *) default_allocator; /* NULL unless the device is open */
    th_lock lock; /* guards the lists here. It is never held over a call that may wait */
    th_fork_guard fork_guard;
    struct th_device *next_ever_opened;
    bool was_ever_opened;
    tally_device id;
    char name[TH_NAME_SIZE];
    th_driver driver;
    th_account account;
    th_named_arena *newest_arena;
    th_pool *built_in;
    tally_allocator *override; /* or NULL; the registry's lock guards it */
    th_list members;           /* the built-in pool first */
} th_device;

extern th_device th_devices[TH_KIND_COUNT][TH_DEVICES_PER_KIND];

/* Set for good by the first custom device with addresses, which may be another device's too. */
extern _Atomic bool th_addresses_may_coincide;

TH_INLINE uint32_t th_kind_of(tally_device device) {
    return (uint32_t)(device >> 32);
}

TH_INLINE uint32_t th_index_of(tally_device device) {
    return (uint32_t)device;
}

/* NULL if the kind or the index is out of range. */
TH_INLINE th_device *th_device_slot(tally_device device) {
    return th_kind_of(device) < TH_KIND_COUNT && th_index_of(device) < TH_DEVICES_PER_KIND
               ? &th_devices[th_kind_of(device)][th_index_of(device)]
               : NULL;
}

TH_INLINE tally_allocator *th_device_default(th_device *device) {
    return atomic_load_explicit(&device->default_allocator, memory_order_acquire);
}

static inline tally_status th_device_unlock(th_device *device, tally_status status) {
    th_lock_release(&device->lock);
    return status;
}

/* Finds an open device. One that the library can open by itself is opened now. */
tally_status th_device_get(tally_device id, th_device **device);

/* Makes the backend for the device with this index. */
typedef tally_status (*th_backend_maker)(const void *argument, uint32_t index,
                                         tally_backend *backend);
/* Opens the first free index of a kind. */
tally_status th_device_add(uint32_t kind, th_backend_maker make, const void *argument,
                           tally_device *id);

/* Held to open or close a device, to change an override, and to destroy a pool. */
void th_registry_lock(void);
void th_registry_unlock(void);

/* Both expect the registry's lock to be held, and the device to have its built-in pool. The first
 * can fail only for a device that is opening, for want of host memory. The second fails while the
 * device has an override, or something else depends on that pool. */
tally_status th_device_publish_default(th_device *device);
tally_status th_device_check_unheld(th_device *device);

/* Has the open scope sets measure an allocator, before it becomes a default. It expects the
 * registry's lock to be held. */
void th_scope_sets_cover(const th_device *device, tally_allocator *allocator);

/* The head of the chain through next_ever_opened. */
th_device *th_devices_ever_opened(void);

/* These expect the device's lock to be held. */
tally_status th_device_open_pools(th_device *device);
tally_status th_device_check_no_arena(const th_device *device);
/* Fails if more than its built-in pool depends on the device. It expects the registry's lock
 * too. */
tally_status th_device_check_closable(th_device *device);
/* For a forked child, whose other threads are gone. */
void th_device_forget_visitors(th_device *device);

/* The caller of the rest does not hold the device's lock. */

/* Ends the built-in pool, which is empty. The caller holds the registry's lock. */
tally_status th_device_close_pools(th_device *device);
/* Calls `visit` on each pool, with no lock held, until it is true. True if it was. */
bool th_device_visit_pools(th_device *device, bool (*visit)(th_pool *pool, void *context),
                           void *context);
/* The same for every device. It gives the device of the pool that ended the visit, or NULL. */
th_device *th_visit_all_pools(bool (*visit)(th_pool *pool, void *context), void *context);
/* Calls th_pool_relieve on all pools but `asking`, which may be NULL. True if any gave. */
bool th_device_relieve(th_device *device, const th_pool *asking, uint64_t awaited);

#endif
