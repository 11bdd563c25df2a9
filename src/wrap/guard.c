/* The guard wrapper: red zones around each block, and poison in each block that is freed. */
#include "base/array.h"
#include "base/lookup.h"
#include "pool/pool.h"
#include "wrap/owners.h"
#include "wrap/wrappers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The poison is a NaN in the usual floating-point formats. */
enum { ZONE_SIZE = 256, ZONE_BYTE = 0xA5, POISON_BYTE = 0xFF };

typedef struct guard {
    th_pool *pool;
    const th_driver *driver;
    bool is_host;
    th_lookup blocks; /* under the owners' lock */
} guard;

typedef struct guarded {
    th_entry entry; /* by the address that the caller has */
    void *inner;
    uint64_t size;
    uint64_t back_zone;
    bool has_zones;
    TH_ARRAY(tally_stream) streams; /* its own, and then those of declared uses */
} guarded;

/* ---- Touching memory ---- */

static tally_status fill(const guard *self, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    if (!self->is_host)
        return TH_DRIVER_CALL(self->driver, fill, stream, address, byte, size);
    memset(th_pointer_to(address), byte, size);
    return TALLY_OK;
}

/* Waits for the stream first. */
static tally_status read_zone(const guard *self, tally_stream stream, uint64_t address,
                              uint8_t zone[ZONE_SIZE]) {
    if (!self->is_host)
        return TH_DRIVER_CALL(self->driver, read, stream, zone, address, ZONE_SIZE);
    memcpy(zone, th_pointer_to(address), ZONE_SIZE);
    return TALLY_OK;
}

static tally_status wait_for(const guard *self, const guarded *block, tally_stream stream) {
    uint8_t ignored[ZONE_SIZE];
    return read_zone(self, stream, block->back_zone, ignored);
}

/* Another thread may free the block, and the default stream runs in order with every thread's. */
static tally_stream shared_handle(const guard *self, tally_stream stream) {
    return stream == self->driver->table.per_thread_stream ? NULL : stream;
}

/* A capture would take our work into its graph, and a retired stream may no longer exist. Our work
 * must not overtake any that waits on the host either. */
static tally_status prepare_streams(const guard *self, const guarded *block, bool *may_use) {
    *may_use = false;
    for (size_t i = 0; i < block->streams.count && th_driver_has_events(self->driver); i++)
        if (!th_pool_may_queue_on(self->pool, block->streams.items[i]))
            return TALLY_OK;
    return th_pool_drain(self->pool, may_use);
}

static tally_status paint_zones(const guard *self, const guarded *block) {
    tally_stream stream = block->streams.items[0];
    TH_TRY(fill(self, stream, block->entry.key - ZONE_SIZE, ZONE_BYTE, ZONE_SIZE));
    return fill(self, stream, block->back_zone, ZONE_BYTE, ZONE_SIZE);
}

static tally_status check_zone(const guard *self, const guarded *block, uint64_t address) {
    uint8_t zone[ZONE_SIZE] = {0};
    TH_TRY(read_zone(self, block->streams.items[0], address, zone));
    for (uint64_t i = 0; i < ZONE_SIZE; i++) {
        if (zone[i] != ZONE_BYTE) {
            TH_TRY(paint_zones(self, block));
            th_set_message(
                "%s: byte %" PRId64 " of the %" PRIu64 "-byte block %p on %s was written",
                address < block->entry.key ? "underrun" : "overrun",
                (int64_t)(address + i - block->entry.key), block->size,
                th_pointer_to(block->entry.key), th_pool_owner_of(self->pool)->device_name);
            /* A framework's deleter has no way to pass a failure on. */
            th_warn("%s", tally_last_error());
            return TALLY_ERROR_CORRUPT;
        }
    }
    return TALLY_OK;
}

/* The poison is in place before the free returns, so a late reader meets it on every run. */
static tally_status check_and_poison(const guard *self, const guarded *block) {
    bool may_use = false;
    TH_TRY(block->has_zones ? prepare_streams(self, block, &may_use) : TALLY_OK);
    if (!may_use)
        return TALLY_OK;
    tally_stream own = block->streams.items[0];
    for (size_t i = 1; i < block->streams.count; i++)
        TH_TRY(wait_for(self, block, block->streams.items[i]));
    TH_TRY(check_zone(self, block, block->back_zone));
    TH_TRY(check_zone(self, block, block->entry.key - ZONE_SIZE));
    TH_TRY(fill(self, own, block->entry.key, POISON_BYTE, block->size));
    return wait_for(self, block, own);
}

/* ---- The source ---- */

static void discard(guarded *block) {
    free(block->streams.items);
    free(block);
}

static tally_status add_stream(const guard *self, guarded *block, tally_stream stream) {
    stream = shared_handle(self, stream);
    for (size_t i = 0; i < block->streams.count; i++)
        if (block->streams.items[i] == stream)
            return TALLY_OK;
    TH_TRY(TH_ARRAY_RESERVE(&block->streams, block->streams.count + 1));
    block->streams.items[block->streams.count++] = stream;
    return TALLY_OK;
}

static tally_status enlist(guard *self, guarded *block) {
    th_owners_lock();
    const tally_status status = th_lookup_reserve(&self->blocks);
    if (status == TALLY_OK)
        th_lookup_insert(&self->blocks, &block->entry);
    th_owners_unlock();
    return status;
}

static tally_status surround(guard *self, guarded *block, tally_stream stream) {
    TH_TRY(add_stream(self, block, stream));
    TH_TRY(prepare_streams(self, block, &block->has_zones));
    TH_TRY(block->has_zones ? paint_zones(self, block) : TALLY_OK);
    return enlist(self, block);
}

static tally_status obtain(th_tracker *tracker, uint64_t size, uint64_t alignment,
                           tally_stream stream, void **pointer) {
    guard *self = tracker->source_state;
    const uint64_t front = th_max(th_max(alignment, self->driver->table.alignment), ZONE_SIZE);
    /* Such a device works in units of its padding, and may touch one more. */
    const uint64_t padding = self->driver->table.padding;
    const uint64_t reach = padding > 0 ? (size + 2 * padding - 1) / padding * padding : size;
    guarded *block = calloc(1, sizeof *block);
    if (block == NULL)
        return th_fail_host_memory();
    tally_status status = tally_alloc(tracker->allocator.inner, front + reach + ZONE_SIZE,
                                      alignment, stream, &block->inner);
    if (status == TALLY_OK) {
        block->entry.key = th_address_of(block->inner) + front;
        block->size = size;
        block->back_zone = block->entry.key + reach;
        status = surround(self, block, stream);
    }
    if (status == TALLY_OK) {
        *pointer = th_pointer_to(block->entry.key);
        return TALLY_OK;
    }
    if (block->inner != NULL)
        (void)tally_free(tracker->allocator.inner, block->inner);
    discard(block);
    return status;
}

static tally_status give_back(th_tracker *tracker, void *pointer, uint64_t size,
                              tally_stream stream) {
    (void)size, (void)stream;
    guard *self = tracker->source_state;
    /* The address may be handed out again as soon as the inner allocator has it. */
    th_owners_lock();
    th_entry **slot = th_lookup_slot(&self->blocks, th_address_of(pointer));
    guarded *block = (guarded *)*slot;
    *slot = block->entry.next; /* it keeps its room, in case it has to come back */
    th_owners_unlock();

    tally_status status = check_and_poison(self, block);
    status = status == TALLY_OK ? tally_free(tracker->allocator.inner, block->inner) : status;

    th_owners_lock();
    self->blocks.room++;
    if (status == TALLY_OK)
        discard(block);
    else
        th_lookup_insert(&self->blocks, &block->entry);
    th_owners_unlock();
    return status;
}

static void *inner_pointer(th_tracker *tracker, void *pointer) {
    const guard *self = tracker->source_state;
    th_owners_lock();
    const guarded *block = (guarded *)*th_lookup_slot(&self->blocks, th_address_of(pointer));
    void *inner = block != NULL ? block->inner : pointer;
    th_owners_unlock();
    return inner;
}

static tally_status note_use(th_tracker *tracker, const void *pointer, tally_stream stream) {
    const guard *self = tracker->source_state;
    th_owners_lock();
    guarded *block = (guarded *)*th_lookup_slot(&self->blocks, th_address_of(pointer));
    const tally_status status = block != NULL ? add_stream(self, block, stream) : TALLY_OK;
    th_owners_unlock();
    return status;
}

static void destroy(guard *self) {
    th_lookup_destroy(&self->blocks);
    free(self);
}

static void on_close(th_tracker *tracker) {
    destroy(tracker->source_state);
}

static tally_status check_device(const th_pool *pool) {
    const tally_backend *table = &th_pool_driver(pool)->table;
    const bool can_touch =
        table->fill != NULL && table->read != NULL && (table->flags & TALLY_BACKEND_HANDLES) == 0;
    return can_touch || th_pool_owner_of(pool)->device == TALLY_CPU
               ? TALLY_OK
               : th_fail(TALLY_ERROR_UNSUPPORTED,
                         "cannot guard %s: its backend cannot fill and read memory by address",
                         th_pool_owner_of(pool)->device_name);
}

tally_status tally_guard_create(tally_allocator *inner, tally_allocator **wrapper) {
    static const th_source source = {.obtain = obtain,
                                     .give_back = give_back,
                                     .close = on_close,
                                     .inner_pointer = inner_pointer,
                                     .note_use = note_use};
    if (wrapper == NULL)
        return th_fail_null("wrapper");
    *wrapper = NULL;
    th_pool *pool = NULL;
    TH_TRY(th_pool_find(inner, __func__, &pool));
    TH_TRY(check_device(pool));
    guard *self = calloc(1, sizeof *self);
    if (self == NULL || th_lookup_init(&self->blocks) != TALLY_OK) {
        free(self);
        return th_fail_host_memory();
    }
    self->pool = pool;
    self->driver = th_pool_driver(pool);
    self->is_host = th_pool_owner_of(pool)->device == TALLY_CPU;
    const th_tracker details = {.source = &source, .source_state = self, .limit = TH_NO_LIMIT};
    const tally_status status = th_wrapper_create(inner, "the guard", &details, wrapper);
    if (status != TALLY_OK)
        destroy(self);
    return status;
}
