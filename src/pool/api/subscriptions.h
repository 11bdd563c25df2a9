/* Attaching a pool to the event stream, and callers' subscriptions. */
#ifndef TH_POOL_API_SUBSCRIPTIONS_H
#define TH_POOL_API_SUBSCRIPTIONS_H

#include "pool/core/state.h"

tally_status th_check_annotation_options(const th_pool_options *options);
/* Attaches the tool that `annotate` names, and sets the rounding for `red_zone`. The pool is
 * empty. */
void th_pool_annotate(th_pool *pool);
/* Neither of these two expects the pool's lock. */
void th_pool_open_emitter(th_pool *pool);
void th_pool_close_emitter(th_pool *pool);

#endif
