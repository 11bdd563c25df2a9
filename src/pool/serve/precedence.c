#include "pool/serve/precedence.h"

#include "pool/cache/lanes.h"
#include "pool/core/unlocked.h"
#include "pool/serve/request.h"

enum { MOST_PAUSES = 10000 };

void th_precedence_take(th_pool *pool, th_request *request) {
    th_list_append(&pool->serve.precedence, &request->precedence);
    th_bypass_warm_path(pool, 1);
    request->pauses = 0;
}

void th_precedence_drop(th_pool *pool, th_request *request) {
    th_list_remove(&pool->serve.precedence, &request->precedence);
    th_bypass_warm_path(pool, -1);
}

void th_give_way(th_pool *pool, th_request *request) {
    const th_list *precedence = &pool->serve.precedence;
    while (precedence->first != NULL && precedence->first != &request->precedence &&
           request->pauses++ < MOST_PAUSES) {
        th_pool_unlock_for_callback(pool);
        th_pause();
        th_pool_lock_after_callback(pool);
    }
}

void th_precedence_after_fork(th_pool *pool) {
    for (const th_link *link = pool->serve.precedence.first; link != NULL; link = link->next)
        th_bypass_warm_path(pool, -1);
    pool->serve.precedence = (th_list){0};
}
