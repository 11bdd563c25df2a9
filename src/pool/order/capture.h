/* Whether any stream of the process is capturing a graph. */
#ifndef TH_POOL_ORDER_CAPTURE_H
#define TH_POOL_ORDER_CAPTURE_H

#include "pool/core/state.h"

/* A capture restricts the driver calls of every thread, so they are counted for the process. */
void th_count_capture(int change);
bool th_is_capturing(const th_pool *pool);
/* For a wait of the host that cannot be put off. */
tally_status th_check_may_wait(const th_pool *pool);
tally_status th_count_own_capture(th_pool *pool, int change);

#endif
