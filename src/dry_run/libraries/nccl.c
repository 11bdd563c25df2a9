/* NCCL for a rank that has no peers. A small collective acts as if every rank had sent this rank's
 * payload; a large one gives zeros. The real library gives its version and error strings. */
#include <stdlib.h>
#include <string.h>

#include "dry_run/libraries/calls.h"

enum { ncclSum = 0, ncclProd = 1, ncclAvg = 4 };
enum {
    ncclInt8 = 0,
    ncclUint8 = 1,
    ncclInt32 = 2,
    ncclUint32 = 3,
    ncclInt64 = 4,
    ncclUint64 = 5,
    ncclFloat16 = 6,
    ncclFloat32 = 7,
    ncclFloat64 = 8,
    ncclBfloat16 = 9,
    ncclFloat8e4m3 = 10,
    ncclFloat8e5m2 = 11,
};
enum { SIZE_OF_ncclUniqueId = 128 };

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

/* The factor of such a sum is there to average gradients. */
DOES(ncclRedOpCreatePreMulSum, 1, *(int *)argument[0] = ncclAvg)
SUCCEEDS(ncclRedOpDestroy)

/* ---- Payloads ---- */

static size_t size_of(size_t count, int type) {
    switch (type) {
    case ncclInt8:
    case ncclUint8:
    case ncclFloat8e4m3:
    case ncclFloat8e5m2:
        return count;
    case ncclFloat16:
    case ncclBfloat16:
        return count * 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return count * 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return count * 8;
    default:
        th_dry_stop("the stand-in for NCCL was given an element type that it does not know");
    }
}

/* Multiplies a 16-bit float, for which C11 has no type, and rounds towards zero. */
static uint16_t multiply_short_float(uint16_t bits, unsigned fraction_bits, int factor) {
    const unsigned one = 1U << fraction_bits, infinite = 0x7fffU >> fraction_bits;
    unsigned exponent = (bits & 0x7fffU) >> fraction_bits;
    if (exponent == 0 || exponent == infinite)
        return bits;
    uint64_t significand = (uint64_t)(one | (bits & (one - 1))) * (uint64_t)factor;
    for (; significand >= 2 * one; significand >>= 1)
        exponent++;
    const unsigned magnitude = exponent < infinite
                                   ? exponent << fraction_bits | ((unsigned)significand - one)
                                   : infinite << fraction_bits;
    return (uint16_t)((bits & 0x8000U) | magnitude);
}

/* Integers are combined without their sign, which gives the same bits. */
#define COMBINE(element)                                                                           \
    for (size_t i = 0; i < count; i++) {                                                           \
        const element own = ((element *)values)[i];                                                \
        element result = operation == ncclSum ? (element)(own * (element)ranks) : own;             \
        for (int rank = 1; operation == ncclProd && rank < ranks; rank++)                          \
            result = (element)(result * own);                                                      \
        ((element *)values)[i] = result;                                                           \
    }

static void combine(void *values, size_t count, int type, int operation, int ranks) {
    if (type == ncclInt8 || type == ncclUint8) {
        COMBINE(uint8_t)
    } else if (type == ncclInt32 || type == ncclUint32) {
        COMBINE(uint32_t)
    } else if (type == ncclInt64 || type == ncclUint64) {
        COMBINE(uint64_t)
    } else if (type == ncclFloat32) {
        COMBINE(float)
    } else if (type == ncclFloat64) {
        COMBINE(double)
    } else if ((type == ncclFloat16 || type == ncclBfloat16) && operation == ncclSum) {
        uint16_t *floats = values;
        for (size_t i = 0; i < count; i++)
            floats[i] = multiply_short_float(floats[i], type == ncclFloat16 ? 10 : 7, ranks);
    }
}

static int repeat(char *to, const void *from, size_t size, int times, void *stream) {
    if (size * (size_t)times > TH_LIBRARY_SMALL)
        th_library_zero(to, size * (size_t)times, stream);
    else
        for (size_t i = 0; i < (size_t)times; i++)
            th_library_copy(to + i * size, from, size, stream);
    return 0;
}

/* The least, the greatest and the mean of equal payloads are that payload. */
static int reduce(void *to, const void *from, size_t count, int type, int operation, int ranks,
                  void *stream) {
    const size_t size = size_of(count, type);
    if (size == 0 || size > TH_LIBRARY_SMALL || (operation != ncclSum && operation != ncclProd))
        return repeat(to, from, size, 1, stream);
    void *values = th_library_allocate(size);
    th_library_copy(values, from, size, stream);
    combine(values, count, type, operation, ranks);
    th_library_copy(to, values, size, stream);
    free(values);
    return 0;
}

/* ---- Collectives. Each has a twin whose last argument, a configuration, changes no result. ----
 */

#define TWINS(name, result, ...)                                                                   \
    DEFINE(name, __VA_ARGS__, const communicator *group, void *stream) {                           \
        return result;                                                                             \
    }                                                                                              \
    DEFINE(name##Config, __VA_ARGS__, const communicator *group, void *stream) {                   \
        return result;                                                                             \
    }
#define BUFFERS const char *from, char *to, size_t count, int type

/* What another rank would have broadcast is unknown, so the buffer keeps this rank's own. */
static int broadcast(BUFFERS, bool is_root, void *stream) {
    return is_root ? repeat(to, from, size_of(count, type), 1, stream) : 0;
}

TWINS(ncclAllReduce, reduce(to, from, count, type, operation, group->size, stream), BUFFERS,
      int operation)
TWINS(ncclReduce,
      root == group->rank ? reduce(to, from, count, type, operation, group->size, stream) : 0,
      BUFFERS, int operation, int root)
TWINS(ncclReduceScatter,
      reduce(to, from + size_of(count, type) * (size_t)group->rank, count, type, operation,
             group->size, stream),
      BUFFERS, int operation)
TWINS(ncclAllGather, repeat(to, from, size_of(count, type), group->size, stream), BUFFERS)
TWINS(ncclGather,
      root == group->rank ? repeat(to, from, size_of(count, type), group->size, stream) : 0,
      BUFFERS, int root)
TWINS(ncclBroadcast, broadcast(from, to, count, type, root == group->rank, stream), BUFFERS,
      int root)
SUCCEEDS(ncclBcast)
/* Each peer gives back what it was sent, so that as many tokens arrive as leave. */
TWINS(ncclAlltoAll, repeat(to, from, size_of(count, type) * (size_t)group->size, 1, stream),
      BUFFERS)

/* ---- Sends and receives, of which a group makes an uneven all-to-all ---- */

static _Thread_local struct {
    int depth;
    const void *sent; /* by the open group's latest send */
    size_t size;
} grouped;

DEFINE(ncclGroupStart, void) {
    grouped.depth++;
    return 0;
}

DEFINE(ncclGroupEnd, void) {
    if (grouped.depth > 0 && --grouped.depth == 0)
        grouped.sent = NULL;
    return 0;
}

DEFINE(ncclSend, const void *from, size_t count, int type) {
    grouped.sent = grouped.depth > 0 ? from : NULL;
    grouped.size = size_of(count, type);
    return 0;
}

DEFINE(ncclRecv, void *to, size_t count, int type, int peer, void *group, void *stream) {
    (void)peer, (void)group;
    const size_t size = size_of(count, type);
    if (grouped.sent != NULL && grouped.size == size)
        return repeat(to, grouped.sent, size, 1, stream);
    NOTE_ONCE("What this rank received from another rank alone is zeros.");
    th_library_zero(to, size, stream);
    return 0;
}
