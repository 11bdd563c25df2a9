/* The public calls on scopes. */
#include "ledger/scopes.h"

#include "base/sized.h"
#include "pool/operations.h"

#include <stdlib.h>

struct tally_scope {
    th_link link;
    th_pool *pool; /* NULL once it is destroyed */
    th_scope measurement;
    tally_scope_stats last;
};

tally_status tally_scope_open(tally_allocator *allocator, tally_scope **scope) {
    if (scope == NULL) {
        return th_fail_null("scope");
    }
    *scope = NULL;
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    tally_scope *opened = calloc(1, sizeof *opened);
    if (opened == NULL) {
        return th_pool_unlock(pool, th_fail_host_memory());
    }
    opened->pool = pool;
    th_list_append(&pool->notes.scopes, &opened->link);
    th_scope_open(&pool->books, &opened->measurement);
    *scope = opened;
    return th_pool_unlock(pool, TALLY_OK);
}

tally_status tally_scope_read(tally_scope *scope, tally_scope_stats *stats) {
    if (scope == NULL) {
        return th_fail_null("scope");
    }
    tally_scope_stats whole = scope->last;
    if (scope->pool != NULL) {
        th_lock_acquire(&scope->pool->lock);
        whole = th_scope_read(&scope->pool->books, &scope->measurement);
        th_lock_release(&scope->pool->lock);
    }
    return th_sized_write(stats, &whole, sizeof whole, "stats");
}

tally_status tally_scope_close(tally_scope *scope, tally_scope_stats *stats) {
    if (scope == NULL) {
        return th_fail_null("scope");
    }
    if (stats != NULL) {
        TH_TRY(tally_scope_read(scope, stats));
    }
    th_pool *pool = scope->pool;
    if (pool != NULL) {
        th_lock_acquire(&pool->lock);
        th_scope_close(&pool->books, &scope->measurement);
        th_list_remove(&pool->notes.scopes, &scope->link);
        th_lock_release(&pool->lock);
    }
    free(scope);
    return TALLY_OK;
}

void th_scopes_detach(th_pool *pool) {
    TH_LIST_EACH(tally_scope, scope, &pool->notes.scopes) {
        scope->last = th_scope_read(&pool->books, &scope->measurement);
        scope->pool = NULL;
    }
}
