/* How much idle memory a pool on the CPU may keep, and which of its pages may be huge. */
#ifndef TH_POOL_POLICY_HOST_CACHE_H
#define TH_POOL_POLICY_HOST_CACHE_H

#include "base/spans.h"

/* A cache of this size is never worth a question to the kernel. */
#define TH_HOST_SMALL_CACHE (32 * TH_MIB)
/* A smaller block has too few whole pages to be zeroed by giving them back. */
#define TH_HOST_SMALLEST_DROP (16 * TH_KIB)
/* Idle pages go back at this age. */
enum { TH_HOST_IDLE_SECONDS = 10 };

/* A process that is about to touch new pages. Only resident bytes count, since an array that is
 * barely used costs little. A bound that does not exist is UINT64_MAX. */
typedef struct th_host_figures {
    uint64_t resident; /* of the whole process */
    uint64_t idle;     /* what the pool's cache has of that, at most */
    uint64_t fresh;    /* still to come, if the request is touched in full */
    uint64_t peak;     /* the most that the process has had outside the cache */
    uint64_t cgroup_limit;
} th_host_figures;

/* How much of the idle memory should go back first. */
uint64_t th_host_excess(const th_host_figures *process);
/* The most that may be cached under a limit on addresses. */
uint64_t th_host_cache_bound(uint64_t address_limit);

/* Detects a buffer that grows by copying, and so never asks for its old sizes again. All zero in a
 * new pool. */
typedef struct th_host_trend {
    uint64_t largest, before_largest; /* sizes that set a record */
    uint64_t records, since_record;   /* in this trend; requests since the latest */
} th_host_trend;

/* Both are only for blocks over TH_HOST_SMALL_CACHE. The pages of an outgrown block should be
 * dropped when it is freed. */
th_host_trend th_trend_after_request(th_host_trend trend, uint64_t size);
bool th_is_outgrown(const th_host_trend *trend, uint64_t size);

/* Whether a block should be zeroed by giving back its pages. It `is_reused` if its memory has been
 * zeroed before. */
bool th_zeroes_by_dropping(uint64_t size, bool is_reused);

/* The part of a block that should have huge pages, in a pool with so many large blocks. */
th_span th_huge_part(th_span block, uint64_t huge_page, uint64_t large_blocks);

#endif
