/* The public calls that name the private pool of one request. */
#include "pool/serve/routes.h"
#include "pool/api/enter.h"

static tally_status alloc_routed(tally_allocator *allocator, th_route route, uint64_t size,
                                 uint64_t alignment, tally_stream stream, void **pointer) {
    if (pointer != NULL)
        *pointer = NULL;
    TH_TRY(th_pool_enter(allocator, "allocating from a private pool", &route.pool));
    th_route outer = {0};
    TH_TRY(th_pool_unlock(route.pool, th_route_begin(route, &outer)));
    const tally_status status = tally_alloc(allocator, size, alignment, stream, pointer);
    th_lock_acquire(&route.pool->lock);
    th_route_end(route.pool, outer);
    return th_pool_unlock(route.pool, status);
}

tally_status tally_private_pool_alloc(tally_allocator *allocator, tally_private_pool pool,
                                      uint64_t size, uint64_t alignment, tally_stream stream,
                                      void **pointer) {
    return alloc_routed(allocator, (th_route){.private_pool = pool}, size, alignment, stream,
                        pointer);
}

tally_status tally_private_pool_alloc_at(tally_allocator *allocator, tally_private_pool pool,
                                         uint64_t size, tally_stream stream, void *address) {
    if (address == NULL || size == 0)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "neither `address` nor `size` may be 0");
    const th_route chosen = {.private_pool = pool, .address = th_address_of(address)};
    void *given = NULL;
    TH_TRY(alloc_routed(allocator, chosen, size, 0, stream, &given));
    if (given != address) {
        TH_TRY(tally_free(allocator, given));
        return th_fail(TALLY_ERROR_UNSUPPORTED, "a wrapper moves blocks, so none can be put at %p",
                       address);
    }
    return TALLY_OK;
}
