#include "pool/account/committed.h"

#include "pool/account/books.h"
#include "pool/account/emit.h"

/* Tells the device's account what this process, and not its parent, has committed. */
static void update_share(th_pool *pool) {
    const uint64_t own = th_current(pool, TH_COMMITTED) - pool->account.inherited_bytes;
    const uint64_t inherited =
        th_min(pool->account.share.inherited_workspaces, pool->account.workspace_bytes);
    const uint64_t workspaces = th_min(own, pool->account.workspace_bytes - inherited);
    th_account_move(pool->owner.account, &pool->account.live,
                    (int64_t)(own - workspaces - pool->account.share.pools),
                    (int64_t)(workspaces - pool->account.share.workspaces));
    pool->account.share.pools = own - workspaces;
    pool->account.share.workspaces = workspaces;
    pool->account.share.inherited_workspaces = inherited;
}

void th_book_committed(th_pool *pool, th_size_class size_class, uint64_t size) {
    th_books_rise(&pool->account.books, &pool->account.books.classes[size_class], TH_COMMITTED,
                  size);
    th_books_rise(&pool->account.books, &pool->account.books.classes[size_class], TH_CACHED, size);
    pool->account.books.counts.driver_allocs++;
    TH_EMIT(memory, pool, TALLY_EVENT_COMMIT, size);
    update_share(pool);
}

void th_book_released(th_pool *pool, th_size_class size_class, uint64_t size, uint32_t generation) {
    pool->account.inherited_bytes -= generation != pool->account.generation ? size : 0;
    th_books_fall(&pool->account.books, &pool->account.books.classes[size_class], TH_COMMITTED,
                  size);
    th_books_fall(&pool->account.books, &pool->account.books.classes[size_class], TH_CACHED, size);
    pool->account.books.counts.driver_frees++;
    TH_EMIT(memory, pool, TALLY_EVENT_RELEASE, size);
    update_share(pool);
}

void th_book_workspace(th_pool *pool, int64_t change) {
    pool->account.workspace_bytes += (uint64_t)change;
    update_share(pool);
}

void th_book_inherited(th_pool *pool) {
    pool->account.generation++;
    /* A free on the CPU is off the warm path already, and looks by itself. */
    th_set_slow_path_reason(pool, TH_SLOW_INHERITED,
                            !th_is_host(pool) && pool->memory.regions.first != NULL);
    pool->account.inherited_bytes = th_current(pool, TH_COMMITTED);
    /* The account starts again from zero by itself. */
    pool->account.share.pools = pool->account.share.workspaces = 0;
    pool->account.share.inherited_workspaces = pool->account.workspace_bytes;
}

void th_book_shared_regions(th_pool *pool) {
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        const th_lane *lane = region->arena->lane;
        pool->account.live.is_unknown |=
            !pool->driver->is_lost_at_fork &&
            (lane->stream->state != TH_STREAM_INHERITED || lane->private_pool != NULL);
    }
}
