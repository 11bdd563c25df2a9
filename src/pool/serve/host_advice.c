#include "pool/serve/host_advice.h"

#include "backend/host/pages.h"
#include "pool/policy/host_cache.h"
#include "pool/reclaim/host_pages.h"

enum { NO_ADVICE, HUGE_ADVISED, HUGE_WITHDRAWN };

/* Advice outlives its block, and would give a huge page to a sparse array that comes later. To
 * withdraw it leaves the huge pages that are already there. */
static void withdraw(th_region *region, uint64_t start, uint64_t end) {
    for (uint64_t at = start; at < end; at += TH_HUGE_PAGE) {
        th_host_page *page = th_host_page_at(region, at);
        if (page->advice == HUGE_ADVISED) {
            page->advice = HUGE_WITHDRAWN;
            th_host_advise((th_span){at, TH_HUGE_PAGE}, false);
        }
    }
}

static void advise(th_region *region, th_span range, bool are_fresh) {
    th_span run = {range.address, 0};
    for (uint64_t at = range.address; at < th_span_end(&range); at += TH_HUGE_PAGE) {
        th_host_page *page = th_host_page_at(region, at);
        if (are_fresh || page->advice == NO_ADVICE) {
            page->advice = HUGE_ADVISED;
            run.size += TH_HUGE_PAGE;
        } else {
            th_host_advise(run, true);
            run = (th_span){at + TH_HUGE_PAGE, 0};
        }
    }
    th_host_advise(run, true);
}

void th_advise_pages(const th_pool *pool, const th_block *block, bool are_fresh) {
    const uint64_t large_blocks =
        th_column_current(&pool->account.books.classes[TH_LARGE], TH_BLOCKS);
    const uint64_t first = th_round_up(block->address, TH_HUGE_PAGE);
    const uint64_t end = block->address + block->size;
    const th_span huge = th_huge_part(th_block_span(block), TH_HUGE_PAGE, large_blocks);
    if (!pool->options.huge_pages || huge.size == 0) {
        withdraw(block->region, first, end);
        return;
    }
    withdraw(block->region, first, huge.address);
    advise(block->region, huge, are_fresh);
    withdraw(block->region, th_span_end(&huge), end);
}
