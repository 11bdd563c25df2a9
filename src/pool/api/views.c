/* A pool's books in other projects' terms. */
#include "pool/serve/host.h"
#include "pool/serve/oom.h"

tally_xla_stats th_pool_xla_stats(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    tally_xla_stats view = th_xla_read(&pool->account.view_counters.xla, &pool->account.books);
    th_refresh_capacity(pool);
    th_xla_bound(&view, th_min(pool->options.limit, pool->device_total));
    view.largest_free_block_bytes = (int64_t)th_largest_free(pool);
    th_lock_release(&pool->lock);
    return view;
}

void th_pool_clear_xla_stats(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    th_xla_clear(&pool->account.view_counters.xla, &pool->account.books);
    th_lock_release(&pool->lock);
}

tally_torch_stats th_pool_torch_stats(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    const tally_torch_stats view =
        pool->account.combined != NULL
            ? th_combined_read_torch(pool->account.combined)
            : th_torch_read(&pool->account.view_counters.torch, &pool->account.books);
    th_lock_release(&pool->lock);
    return view;
}
