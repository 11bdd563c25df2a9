#include "pool/api/enter.h"

#include "pool/serve/hit.h"

tally_allocator *th_pool_allocator(th_pool *pool) {
    return &pool->allocator;
}

th_pool *th_pool_beneath(tally_allocator *allocator) {
    while (allocator != NULL && allocator->ops->free != th_pool_free)
        allocator = allocator->inner;
    return allocator != NULL ? th_pool_from(allocator) : NULL;
}

tally_status th_pool_find(tally_allocator *allocator, const char *call, th_pool **pool) {
    TH_TRY(th_check_not_in_callout());
    if (allocator == NULL)
        return th_fail_null("allocator");
    *pool = th_pool_beneath(allocator);
    if (*pool == NULL) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "%s needs a caching allocator, or a wrapper over one", call);
    }
    return TALLY_OK;
}

tally_status th_pool_enter(tally_allocator *allocator, const char *call, th_pool **pool) {
    TH_TRY(th_pool_find(allocator, call, pool));
    th_lock_acquire(&(*pool)->lock);
    return TALLY_OK;
}

const th_driver *th_pool_driver(const th_pool *pool) {
    return pool->driver;
}

const th_pool_owner *th_pool_owner_of(const th_pool *pool) {
    return &pool->owner;
}
