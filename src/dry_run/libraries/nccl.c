/* NCCL for a rank that has no peers. Collectives are as idle as kernels, and
 * _dry_run/collectives.py fills their outputs. The real library gives its version and error
 * strings. */
#include <stdlib.h>
#include <string.h>

#include "dry_run/libraries/calls.h"

enum { ncclAvg = 4, SIZE_OF_ncclUniqueId = 128 };

/* ---- Communicators. ncclCommSplit is not told its result's size, so ranks.py avoids it. ---- */

typedef struct communicator {
    int size, rank;
} communicator;
#define COMMUNICATOR ((communicator *)argument[0])

typedef struct unique_id {
    char bytes[SIZE_OF_ncclUniqueId];
} unique_id;

static int create(communicator **made, int size, int rank) {
    *made = th_library_allocate(sizeof **made);
    **made = (communicator){size, rank};
    return 0;
}

#define JOINS(name)                                                                                \
    DEFINE(name, communicator **made, int size, unique_id id, int rank) {                          \
        (void)id;                                                                                  \
        return create(made, size, rank);                                                           \
    }
JOINS(ncclCommInitRank)
JOINS(ncclCommInitRankConfig)
DOES(ncclCommInitRankScalable, 3, create(argument[0], INT_AT(1), INT_AT(2)))
DOES(ncclGetUniqueId, 1, memset(argument[0], 0, sizeof(unique_id)))
DOES(ncclCommCount, 2, *(int *)argument[1] = COMMUNICATOR->size)
DOES(ncclCommUserRank, 2, *(int *)argument[1] = COMMUNICATOR->rank)
DOES(ncclCommGetAsyncError, 2, *(int *)argument[1] = 0)
DOES(ncclCommAbort, 1, free(COMMUNICATOR))
DOES(ncclCommDestroy, 1, free(COMMUNICATOR))
SUCCEEDS(ncclCommFinalize)
DOES(ncclCommRegister, 4, *(void **)argument[3] = &th_library_token)
SUCCEEDS(ncclCommDeregister)

/* ---- Collectives ---- */

#define COLLECTIVE(name) SUCCEEDS(name) SUCCEEDS(name##Config)
COLLECTIVE(ncclAllGather)
COLLECTIVE(ncclAllReduce)
COLLECTIVE(ncclAlltoAll)
COLLECTIVE(ncclBroadcast)
COLLECTIVE(ncclGather)
COLLECTIVE(ncclReduce)
COLLECTIVE(ncclReduceScatter)
SUCCEEDS(ncclBcast)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclRecv)
SUCCEEDS(ncclSend)

/* The factor of such a sum is there to average gradients. */
DOES(ncclRedOpCreatePreMulSum, 1, *(int *)argument[0] = ncclAvg)
SUCCEEDS(ncclRedOpDestroy)
