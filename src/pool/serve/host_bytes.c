/* Zeroing and moving the bytes of a block on the CPU. */
#include "backend/host/pages.h"
#include "pool/policy/host_cache.h"
#include "pool/reclaim/host_pages.h"
#include "pool/serve/host_advice.h"

/* Counts a block that is to be zeroed. True if each of its pages has had more than its size zeroed,
 * which shows that the memory is being reused. */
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
    if (!th_zeroes_by_dropping(block->size, count_zeroed(block)))
        return false;
    th_note_pages_dropped(block);
    th_advise_pages(pool, block, true);
    return true;
}

void th_pool_zero(th_pool *pool, void *pointer, uint64_t size) {
    bool drops = false;
    /* A callback may have got its block from the warm path, but must not wait for this lock. */
    if (size >= TH_HOST_SMALLEST_DROP && !th_is_in_callout()) {
        th_lock_acquire(&pool->lock);
        const th_block *block = th_live_block_at(pool, th_address_of(pointer));
        drops = !th_has_pins(pool) &&
                (block != NULL ? prepare_to_drop(pool, block) : th_zeroes_by_dropping(size, true));
        th_lock_release(&pool->lock);
    }
    th_host_zero(pointer, size, drops);
}

static bool prepare_to_leave(th_pool *pool, const void *pointer) {
    th_lock_acquire(&pool->lock);
    const th_block *block = th_live_block_at(pool, th_address_of(pointer));
    const bool drops = block != NULL && th_may_empty(pool, block);
    if (drops)
        th_note_pages_dropped(block);
    th_lock_release(&pool->lock);
    return drops;
}

/* A large source is dropped piece by piece as it is copied. glibc moves such a block with mremap,
 * so programs do not expect it to be resident twice. */
void th_pool_move_out(th_pool *pool, void *target, const void *source, uint64_t size) {
    enum { STEP = 4 * TH_HUGE_PAGE };
    const bool drops = size > TH_HOST_SMALL_CACHE && prepare_to_leave(pool, source);
    const uint64_t start = th_address_of(source);
    for (uint64_t at = 0, length = 0; at < size; at += length) {
        length = th_min(size - at, STEP - (start + at) % STEP);
        th_host_copy((char *)target + at, (const char *)source + at, length);
        if (drops)
            (void)th_host_drop((th_span){start + at, length});
    }
}
