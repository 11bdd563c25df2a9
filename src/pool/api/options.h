/* A pool's options. */
#ifndef TH_POOL_API_OPTIONS_H
#define TH_POOL_API_OPTIONS_H

#include "pool/core/state.h"

/* The defaults, then TALLYHEAP_CONF, then `options`. */
tally_status th_options_choose(const th_driver *driver, const char *options,
                               th_pool_options *chosen);
void th_options_adopt(th_pool *pool, const th_pool_options *options);
tally_status th_pool_configure(tally_allocator *self, const char *text);

#endif
