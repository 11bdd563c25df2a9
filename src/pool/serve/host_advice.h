/* What a pool on the CPU tells the kernel about huge pages. */
#ifndef TH_POOL_SERVE_HOST_ADVICE_H
#define TH_POOL_SERVE_HOST_ADVICE_H

#include "pool/core/state.h"

/* Advises the pages that start in a new block. Those that `are_fresh` were just mapped or dropped,
 * and are advised again. Any other page changes at most once each way, so a repeated step makes no
 * system call. */
void th_advise_pages(const th_pool *pool, const th_block *block, bool are_fresh);

#endif
