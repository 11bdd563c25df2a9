/* Zeroing a block on the CPU. */
#include "backend/host/pages.h"
#include "pool/policy/host_cache.h"
#include "pool/reclaim/host_pages.h"
#include "pool/serve/host_advice.h"

/* Once more than a page's size has been zeroed in it, some of it has come round again. */
static bool count_zeroed(const th_block *block) {
    const uint64_t end = block->address + block->size;
    bool is_reused = true;
    for (uint64_t at = block->address, next = 0; at < end; at = next) {
        next = th_min(th_round_up(at + 1, TH_HUGE_PAGE), end);
        th_host_page *page = th_host_page_at(block->region, at);
        page->zeroed = (uint32_t)th_min(page->zeroed + (next - at), 2 * TH_HUGE_PAGE);
        is_reused &= page->zeroed > TH_HUGE_PAGE;
    }
    return is_reused;
}

static bool prepare_to_drop(th_pool *pool, const th_block *block) {
    if (!th_zeroes_by_dropping(block->size, count_zeroed(block))) {
        return false;
    }
    for (uint64_t at = th_round_up(block->address, TH_HUGE_PAGE); at < block->address + block->size;
         at += TH_HUGE_PAGE) {
        th_host_page_at(block->region, at)->owners = 0;
    }
    th_advise_pages(pool, block, true);
    return true;
}

void th_pool_zero(th_pool *pool, void *pointer, uint64_t size) {
    bool drops = false;
    if (size >= TH_HOST_WORTH_ASKING) {
        th_lock_acquire(&pool->lock);
        const th_block *block =
            (th_block *)*th_lookup_slot(&pool->cache.live, th_address_of(pointer));
        drops = block != NULL ? prepare_to_drop(pool, block) : th_zeroes_by_dropping(size, true);
        th_lock_release(&pool->lock);
    }
    th_host_zero(pointer, size, drops);
}
