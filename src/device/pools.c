/* The pools of one device. */
#include "device/device.h"
#include "ipc/imports.h"

#include <stdlib.h>

bool th_device_visit_pools(th_device *device, bool (*visit)(th_pool *pool, void *context),
                           void *context) {
    bool is_over = false;
    th_lock_acquire(&device->lock);
    for (th_link *link = device->members.first; link != NULL && !is_over; link = link->next) {
        th_member *member = TH_LIST_ITEM(th_member, link);
        if (!member->is_closing) {
            member->visitors++;
            th_lock_release(&device->lock);
            is_over = visit(member->pool, context);
            th_lock_acquire(&device->lock);
            member->visitors--;
        }
    }
    th_lock_release(&device->lock);
    return is_over;
}

th_device *th_visit_all_pools(bool (*visit)(th_pool *pool, void *context), void *context) {
    th_device *device = th_devices_ever_opened();
    while (device != NULL && !th_device_visit_pools(device, visit, context))
        device = device->next_ever_opened;
    return device;
}

void th_device_forget_visitors(th_device *device) {
    TH_LIST_EACH(th_member, member, &device->members) {
        member->visitors = 0;
        member->is_closing = false;
    }
}

typedef struct relief {
    const th_pool *asking;
    uint64_t awaited;
    bool gave;
} relief;

/* Once one pool has waited and given, that may be enough. */
static bool relieve_one(th_pool *pool, void *context) {
    relief *self = context;
    self->gave |= pool != self->asking && th_pool_relieve(pool, self->awaited);
    return self->gave && self->awaited != 0 && self->awaited != UINT64_MAX;
}

bool th_device_relieve(th_device *device, const th_pool *asking, uint64_t awaited) {
    relief self = {asking, awaited, false};
    (void)th_device_visit_pools(device, relieve_one, &self);
    return self.gave;
}

static bool relieve(void *device, const th_pool *asking, uint64_t awaited) {
    return th_device_relieve(device, asking, awaited);
}

/* Turns new visitors away, and drops the device's lock until the others have left. */
static void await_visitors(th_device *device, th_member *member) {
    member->is_closing = true;
    while (member->visitors > 0) {
        th_lock_release(&device->lock);
        th_pause();
        th_lock_acquire(&device->lock);
    }
}

/* Destroys an empty pool. The registry's lock is held too, since a scope set may be reading the
 * books of any pool that was once a default. */
static tally_status remove_member(th_device *device, th_member *member) {
    await_visitors(device, member);
    member->is_closing = false;
    TH_TRY(th_pool_destroy(member->pool));
    th_list_remove(&device->members, &member->link);
    free(member);
    return TALLY_OK;
}

static tally_status destroy(void *context, th_pool *pool) {
    th_device *device = context;
    if (pool == device->built_in) {
        return th_fail(
            TALLY_ERROR_INVALID_ARGUMENT,
            "the built-in allocator of %s belongs to the library; close the device instead",
            device->name);
    }
    TH_TRY(th_pool_empty(pool));
    th_lock_acquire(&device->lock);
    th_member *member = TH_LIST_FIRST(th_member, &device->members);
    while (member->pool != pool)
        member = TH_LIST_ITEM(th_member, member->link.next);
    /* A visitor may be draining a host queue, whose threads may need the registry. */
    await_visitors(device, member);
    th_lock_release(&device->lock);
    th_registry_lock();
    th_lock_acquire(&device->lock);
    const tally_status status = th_device_unlock(device, remove_member(device, member));
    th_registry_unlock();
    return status;
}

static tally_status add_member(th_device *device, const char *options, th_pool **pool) {
    const th_pool_owner owner = {device,  device->name, &device->account,
                                 relieve, destroy,      device->id};
    th_member *member = calloc(1, sizeof *member);
    if (member == NULL)
        return th_fail_host_memory();
    const tally_status status = th_pool_create(&device->driver, &owner, options, &member->pool);
    if (status != TALLY_OK) {
        free(member);
        return status;
    }
    th_list_append(&device->members, &member->link);
    *pool = member->pool;
    return TALLY_OK;
}

tally_status th_device_check_closable(th_device *device) {
    TH_TRY(th_device_check_unheld(device));
    size_t further = 0;
    TH_LIST_EACH(th_member, member, &device->members)
        further += member->pool != device->built_in;
    if (further > 0) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot close %s: destroy its %zu further pool(s) first",
                       device->name, further);
    }
    TH_TRY(th_device_check_no_arena(device));
    return th_imports_check_none(&device->driver);
}

static tally_status close_pools(th_device *device) {
    TH_TRY(th_device_check_closable(device));
    TH_TRY(remove_member(device, TH_LIST_FIRST(th_member, &device->members)));
    th_account_close(&device->account);
    atomic_store_explicit(&device->default_allocator, NULL, memory_order_release);
    device->built_in = NULL;
    return TALLY_OK;
}

tally_status th_device_open_pools(th_device *device) {
    TH_TRY(add_member(device, NULL, &device->built_in));
    th_account_open(&device->account, device->name, device->driver.identity);
    const tally_status status = th_device_publish_default(device);
    if (status != TALLY_OK)
        (void)close_pools(device);
    return status;
}

tally_status th_device_close_pools(th_device *device) {
    th_lock_acquire(&device->lock);
    return th_device_unlock(device, close_pools(device));
}

tally_status tally_pool_create(tally_device id, const char *options, tally_allocator **pool) {
    if (pool == NULL)
        return th_fail_null("pool");
    *pool = NULL;
    th_device *device = NULL;
    th_pool *created = NULL;
    TH_TRY(th_device_get(id, &device));
    th_lock_acquire(&device->lock);
    TH_TRY(th_device_unlock(device, add_member(device, options, &created)));
    *pool = th_pool_allocator(created);
    return TALLY_OK;
}
