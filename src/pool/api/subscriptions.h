/* Attaching a pool to the event stream, and callers' subscriptions. */
#ifndef TH_POOL_API_SUBSCRIPTIONS_H
#define TH_POOL_API_SUBSCRIPTIONS_H

#include "pool/core/state.h"

tally_status th_events_check_options(const th_pool_options *options);
/* Follows the options `annotate` and `red_zone`, and so sets the rounding. The pool is empty. */
void th_events_annotate(th_pool *pool);
/* Neither of these two expects the pool's lock. */
void th_events_open(th_pool *pool);
void th_events_close(th_pool *pool);

#endif
