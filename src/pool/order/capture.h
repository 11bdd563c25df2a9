/* Whether any stream of the process is capturing a graph. */
#ifndef TH_POOL_ORDER_CAPTURE_H
#define TH_POOL_ORDER_CAPTURE_H

#include "pool/core/unlocked.h"

/* A capture restricts the driver calls of every thread, so they are counted for the process. */
void th_count_capture(int change);
bool th_is_capturing(const th_pool *pool);
/* Fails during a capture. It comes before a wait of the host that cannot be put off. */
tally_status th_check_may_wait(const th_pool *pool);
tally_status th_count_own_capture(th_pool *pool, int change);

/* As TH_UNLOCKED, for a call that would ruin a capture. The caller has just seen that there is
 * none. */
#define TH_UNLOCKED_BEFORE_CAPTURE(pool, call)                                                     \
    (th_hold_back_captures(pool), th_let_captures_begin(pool, TH_UNLOCKED(pool, call)))
void th_hold_back_captures(const th_pool *pool);
tally_status th_let_captures_begin(const th_pool *pool, tally_status status);
/* Comes after a capture has been counted, with no lock held. It returns once the calls that began
 * before, and would ruin the capture, have ended. */
void th_await_capture_start(void);
void th_capture_after_fork(void);

#endif
