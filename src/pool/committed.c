/* The books' side of getting memory from the driver and giving it back. */
#include "pool/committed.h"

#include "pool/events.h"

/* Tells the device's account what this process, and not its parent, has committed. */
static void update_share(th_pool *pool) {
    const uint64_t own = th_current(pool, TH_COMMITTED) - pool->inherited_bytes;
    const uint64_t inherited = th_min(pool->share.inherited_workspaces, pool->workspace_bytes);
    const uint64_t workspaces = th_min(own, pool->workspace_bytes - inherited);
    th_account_move(pool->owner.account, (int64_t)(own - workspaces - pool->share.pools),
                    (int64_t)(workspaces - pool->share.workspaces));
    pool->share.pools = own - workspaces;
    pool->share.workspaces = workspaces;
    pool->share.inherited_workspaces = inherited;
}

void th_book_committed(th_pool *pool, th_size_class size_class, uint64_t size) {
    th_books_rise(&pool->books, &pool->books.classes[size_class], TH_COMMITTED, size);
    th_books_rise(&pool->books, &pool->books.classes[size_class], TH_CACHED, size);
    pool->books.counts.driver_allocs++;
    TH_EMIT(memory, pool, TALLY_EVENT_COMMIT, size);
    update_share(pool);
}

void th_book_released(th_pool *pool, th_size_class size_class, uint64_t size, uint32_t generation) {
    pool->inherited_bytes -= generation != pool->generation ? size : 0;
    th_books_fall(&pool->books, &pool->books.classes[size_class], TH_COMMITTED, size);
    th_books_fall(&pool->books, &pool->books.classes[size_class], TH_CACHED, size);
    pool->books.counts.driver_frees++;
    TH_EMIT(memory, pool, TALLY_EVENT_RELEASE, size);
    update_share(pool);
}

void th_book_workspace(th_pool *pool, int64_t change) {
    pool->workspace_bytes += (uint64_t)change;
    update_share(pool);
}

void th_book_inherited(th_pool *pool) {
    pool->generation++;
    pool->inherited_bytes = th_current(pool, TH_COMMITTED);
    /* The account starts again from zero by itself. */
    pool->share.pools = pool->share.workspaces = 0;
    pool->share.inherited_workspaces = pool->workspace_bytes;
}
