#include "ipc/imports.h"

#include "base/array.h"
#include "base/fork.h"
#include "ipc/channel.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct exporter {
    th_link link;
    uint64_t name;
    int channel;
    size_t imports;
} exporter;

typedef struct extent {
    uint64_t handle, size;
    bool is_mapped;
} extent;

typedef struct import {
    th_link link;
    exporter *exporter;
    th_export_name name;
    bool is_held; /* as far as the exporter knows */
    th_driver *driver;
    unsigned calls; /* driver calls on it that have dropped the lock */
    bool is_closing;
    uint64_t base, size; /* `base` is 0 unless there is a segment or a reservation */
    bool is_segment;
    void *pointer;
    TH_ARRAY(extent) extents;
} import;

static struct {
    th_lock lock;
    th_fork_guard fork_guard;
    th_list exporters, imports;
} all;

/* A child's copies would keep the parent's blocks held after the parent has ended. */
static void after_fork_in_child(th_fork_guard *guard) {
    (void)guard;
    TH_LIST_EACH(exporter, each, &all.exporters) {
        (void)close(each->channel);
        each->channel = TH_NO_DESCRIPTOR;
    }
    TH_LIST_EACH(import, each, &all.imports)
        each->calls = 0; /* their threads are gone */
}

static void guard_imports(void) {
    th_fork_guard_add(&all.fork_guard, &all.lock, TH_RANK_WRAPPER, after_fork_in_child);
}

static tally_status unlock(tally_status status) {
    th_lock_release(&all.lock);
    return status;
}

static tally_status fail_to_reach(void) {
    const bool is_gone = errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE;
    return is_gone ? th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                             "cannot import: the exporter has ended, or runs on another machine, "
                             "as another user or in another network namespace")
                   : th_fail(TALLY_ERROR_UNSUPPORTED,
                             "cannot import: cannot reach the exporter: %s", strerror(errno));
}

static tally_status reach(uint64_t name, exporter **found) {
    TH_LIST_EACH(exporter, each, &all.exporters) {
        if (each->name == name && each->channel != TH_NO_DESCRIPTOR) {
            (*found = each)->imports++;
            return TALLY_OK;
        }
    }
    const int channel = th_channel_connect(name);
    if (channel == TH_NO_DESCRIPTOR)
        return fail_to_reach();
    *found = malloc(sizeof **found);
    if (*found == NULL) {
        (void)close(channel);
        return th_fail_host_memory();
    }
    **found = (exporter){.name = name, .channel = channel, .imports = 1};
    th_list_append(&all.exporters, &(*found)->link);
    return TALLY_OK;
}

static bool converse(const import *self, uint64_t kind, th_export_answer *answer, int *descriptor) {
    const th_export_question question = {kind, self->name, self->extents.count};
    return th_channel_send(self->exporter->channel, &question, sizeof question, TH_NO_DESCRIPTOR) &&
           th_channel_receive(self->exporter->channel, answer, sizeof *answer, descriptor);
}

static tally_status ask(const import *self, uint64_t kind, th_export_answer *answer,
                        int *descriptor) {
    if (!converse(self, kind, answer, descriptor))
        return fail_to_reach();
    return answer->status == TALLY_OK ? TALLY_OK
                                      : th_fail(answer->status, "cannot import: %.*s",
                                                (int)sizeof answer->message, answer->message);
}

static tally_status map_next_extent(import *self, uint64_t *address) {
    th_export_answer answer;
    int descriptor = TH_NO_DESCRIPTOR;
    TH_TRY(TH_ARRAY_RESERVE(&self->extents, self->extents.count + 1));
    TH_TRY(ask(self, TH_ASK_EXTENT, &answer, &descriptor));
    if (descriptor == TH_NO_DESCRIPTOR)
        return th_fail(TALLY_ERROR_UNSUPPORTED, "cannot import: too many files are open");
    extent *next = &self->extents.items[self->extents.count];
    const tally_status status =
        TH_DRIVER_CALL(self->driver, import_extent, descriptor, &next->handle);
    (void)close(descriptor);
    TH_TRY(status);
    next->size = answer.size;
    self->extents.count++;
    TH_TRY(TH_DRIVER_CALL(self->driver, map, *address, next->size, next->handle));
    next->is_mapped = true;
    *address += next->size;
    return TALLY_OK;
}

/* For driver calls that may wait for the device. */
static tally_status unlocked(import *self, tally_status (*call)(import *self)) {
    self->calls++;
    th_lock_release(&all.lock);
    const tally_status status = call(self);
    th_lock_acquire(&all.lock);
    self->calls--;
    return status;
}

static tally_status set_access(import *self) {
    return TH_DRIVER_CALL(self->driver, set_access, self->base, self->size);
}

static tally_status open_to_device(import *self) {
    const bool needs_access = self->driver->table.set_access != NULL && !self->is_segment;
    return needs_access && !self->is_closing ? unlocked(self, set_access) : TALLY_OK;
}

static tally_status attach(import *self, const th_export_handle *handle) {
    th_driver *driver = self->driver;
    th_export_answer answer;
    TH_TRY(reach(handle->channel, &self->exporter));
    TH_TRY(ask(self, TH_ASK_OPEN, &answer, NULL));
    self->is_held = true;
    self->is_segment = answer.extent_count == 0;
    self->size = answer.size;
    if (strncmp(answer.backend, driver->name, sizeof answer.backend) != 0 ||
        (self->is_segment ? driver->table.import_segment == NULL
                          : driver->table.import_extent == NULL)) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot import this memory of %.*s",
                       driver->name, (int)sizeof answer.backend, answer.backend);
    }
    uint64_t address = 0;
    TH_TRY(self->is_segment ? TH_DRIVER_CALL(driver, import_segment, answer.segment, &address)
                            : th_driver_reserve(driver, self->size, &address));
    self->base = address;
    while (self->extents.count < answer.extent_count)
        TH_TRY(map_next_extent(self, &address));
    TH_TRY(open_to_device(self));
    self->pointer = th_pointer_to(self->base + answer.offset + handle->lead);
    return TALLY_OK;
}

/* After a failure, a further call goes on where this one stopped. */
static tally_status give_back_memory(import *self) {
    for (; self->extents.count > 0; self->extents.count--) {
        extent *last = &self->extents.items[self->extents.count - 1];
        uint64_t address = self->base;
        for (const extent *earlier = self->extents.items; earlier != last; earlier++)
            address += earlier->size;
        TH_TRY(last->is_mapped ? TH_DRIVER_CALL(self->driver, unmap, address, last->size)
                               : TALLY_OK);
        last->is_mapped = false;
        TH_TRY(TH_DRIVER_CALL(self->driver, release, last->handle, last->size));
    }
    if (self->base == 0)
        return TALLY_OK;
    return self->is_segment ? TH_DRIVER_CALL(self->driver, close_segment, self->base)
                            : th_driver_unreserve(self->driver, self->base, self->size);
}

static tally_status close_memory(import *self) {
    self->is_closing = true;
    while (self->calls > 0) {
        th_lock_release(&all.lock);
        th_pause();
        th_lock_acquire(&all.lock);
    }
    const tally_status status = unlocked(self, give_back_memory);
    self->is_closing = false;
    return status;
}

static void forget(import *self) {
    th_export_answer answer;
    if (self->is_held)
        (void)converse(self, TH_ASK_CLOSE, &answer, NULL); /* the exporter may have ended */
    if (self->exporter != NULL && --self->exporter->imports == 0) {
        (void)close(self->exporter->channel);
        th_list_remove(&all.exporters, &self->exporter->link);
        free(self->exporter);
    }
    th_list_remove(&all.imports, &self->link);
    free(self->extents.items);
    free(self);
}

static tally_status open_import(th_driver *driver, const th_export_handle *handle, void **pointer) {
    import *self = calloc(1, sizeof *self);
    if (self == NULL)
        return th_fail_host_memory();
    self->driver = driver;
    self->name = handle->name;
    th_list_append(&all.imports, &self->link);
    const tally_status status = attach(self, handle);
    *pointer = self->pointer;
    if (status != TALLY_OK) {
        (void)close_memory(self);
        forget(self);
    }
    return status;
}

tally_status th_import_open(th_driver *driver, const th_export_handle *handle, void **pointer) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_imports);
    th_lock_acquire(&all.lock);
    return unlock(open_import(driver, handle, pointer));
}

static tally_status close_import(const void *pointer) {
    TH_LIST_EACH(import, each, &all.imports) {
        if (each->pointer == pointer && pointer != NULL && !each->is_closing) {
            TH_TRY(close_memory(each));
            forget(each);
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_UNKNOWN_POINTER, "unknown pointer %p: it is not an open import",
                   pointer);
}

tally_status tally_ipc_close(void *pointer) {
    TH_TRY(th_check_not_in_callout());
    th_lock_acquire(&all.lock);
    return unlock(close_import(pointer));
}

static tally_status visit_imports(const th_driver *driver, tally_status (*visit)(import *)) {
    tally_status status = TALLY_OK;
    th_lock_acquire(&all.lock);
    for (th_link *link = all.imports.first; link != NULL; link = link->next) {
        import *each = TH_LIST_ITEM(import, link);
        status = status == TALLY_OK && each->driver == driver ? visit(each) : status;
    }
    return unlock(status);
}

tally_status th_imports_reopen(const th_driver *driver) {
    return visit_imports(driver, open_to_device);
}

static tally_status fail_still_open(import *self) {
    return th_fail(TALLY_ERROR_IN_USE, "cannot close the device: the import at %p is still open",
                   self->pointer);
}

tally_status th_imports_check_none(const th_driver *driver) {
    return visit_imports(driver, fail_still_open);
}
