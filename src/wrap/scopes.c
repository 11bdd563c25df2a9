/* The public calls on scopes. They measure the books at the bottom of a stack of allocators. */
#include "wrap/scopes.h"

#include "base/sized.h"
#include "ledger/scopes.h"
#include "pool/pool.h"
#include "wrap/owners.h"

#include <stdlib.h>

struct tally_scope {
    th_scope measurement;
    th_pool *pool; /* NULL for a tracker's books */
    bool is_over_a_foreign_cache;
};

static void lock_books(const tally_scope *scope) {
    if (scope->pool == NULL)
        th_owners_lock();
    else if (scope->measurement.books != NULL)
        th_lock_acquire(th_pool_lock_of(scope->pool));
}

static void unlock_books(const tally_scope *scope) {
    if (scope->pool == NULL)
        th_owners_unlock();
    else if (scope->measurement.books != NULL)
        th_lock_release(th_pool_lock_of(scope->pool));
}

static tally_status find_books(tally_allocator *allocator, tally_scope *scope) {
    TH_TRY(th_check_not_in_callout());
    TH_TRY(th_allocator_check_alive(allocator));
    scope->pool = th_pool_beneath(allocator);
    if (scope->pool != NULL)
        return TALLY_OK;
    while (allocator->inner != NULL)
        allocator = allocator->inner;
    if (!th_is_tracker(allocator) || th_tracker_from(allocator)->books == NULL) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "a %s allocator does not support scopes",
                       allocator->ops->name);
    }
    scope->measurement.books = th_tracker_from(allocator)->books;
    scope->is_over_a_foreign_cache = th_tracker_from(allocator)->has_cache;
    return TALLY_OK;
}

tally_status tally_scope_open(tally_allocator *allocator, tally_scope **scope) {
    if (scope == NULL)
        return th_fail_null("scope");
    *scope = NULL;
    if (allocator == NULL)
        return th_fail_null("allocator");
    tally_scope found = {0};
    TH_TRY(find_books(allocator, &found));
    tally_scope *opened = malloc(sizeof *opened);
    if (opened == NULL)
        return th_fail_host_memory();
    *opened = found;
    if (found.pool != NULL)
        th_lock_acquire(th_pool_lock_of(found.pool));
    else
        th_owners_lock();
    th_scope_open(found.pool != NULL ? th_pool_books(found.pool) : found.measurement.books,
                  &opened->measurement);
    unlock_books(opened);
    *scope = opened;
    return TALLY_OK;
}

bool th_scopes_share_books(const tally_scope *fresh, const tally_scope *other) {
    if (fresh->pool != other->pool)
        return false;
    lock_books(fresh);
    const bool is_shared = fresh->measurement.books == other->measurement.books;
    unlock_books(fresh);
    return is_shared;
}

tally_status tally_scope_read(tally_scope *scope, tally_scope_stats *stats) {
    TH_TRY(th_check_not_in_callout());
    if (scope == NULL)
        return th_fail_null("scope");
    lock_books(scope);
    tally_scope_stats whole = th_scope_read(&scope->measurement);
    unlock_books(scope);
    if (scope->is_over_a_foreign_cache) {
        const tally_scope_gauge unset = {TALLY_UNSET, TALLY_UNSET, TALLY_UNSET};
        whole.allocated = whole.pending = whole.cached = whole.committed = unset;
        whole.num_cache_hits = whole.num_retries = TALLY_UNSET;
        whole.num_driver_allocs = whole.num_driver_frees = TALLY_UNSET;
    }
    return th_sized_write(stats, &whole, sizeof whole, "stats");
}

tally_status tally_scope_close(tally_scope *scope, tally_scope_stats *stats) {
    TH_TRY(th_check_not_in_callout());
    if (scope == NULL)
        return th_fail_null("scope");
    if (stats != NULL)
        TH_TRY(tally_scope_read(scope, stats));
    lock_books(scope);
    th_scope_close(&scope->measurement);
    unlock_books(scope);
    free(scope);
    return TALLY_OK;
}
