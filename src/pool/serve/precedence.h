/* Right of way for a request that other threads have starved.
 *
 * While a short request has the lock dropped, others may take or reuse what it is about to get. If
 * it would fail so, it tries again while all later allocations pause. Frees go on. The work that it
 * waits for may need one of those allocations, so no pause lasts for more than a second or so. */
#ifndef TH_POOL_SERVE_PRECEDENCE_H
#define TH_POOL_SERVE_PRECEDENCE_H

#include "pool/serve/request.h"

void th_precedence_take(th_pool *pool, th_request *request);
void th_precedence_drop(th_pool *pool, th_request *request);
/* Comes before each attempt. It drops the lock while an earlier request has right of way. */
void th_give_way(th_pool *pool, th_request *request);
/* In a forked child: ends the rights of way of the threads that are gone. */
void th_precedence_after_fork(th_pool *pool);

#endif
