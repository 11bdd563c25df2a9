/* One thing that a replay asks of an allocator. */
#ifndef TH_ANALYSIS_CALL_H
#define TH_ANALYSIS_CALL_H

#include "base/compiler.h"

typedef enum th_call_kind {
    TH_CALL_ALLOC,
    TH_CALL_FREE,
    TH_CALL_TRIM,  /* a private pool gives back its idle memory */
    TH_CALL_VERIFY /* the history is over, and the calls that follow clear up */
} th_call_kind;

typedef enum th_call_source {
    TH_FROM_HISTORY,
    TH_FROM_START,   /* a block from before the history */
    TH_FROM_POOL,    /* takes and leaves idle what a private pool held before the history */
    TH_FROM_FAILURE, /* the request that failed, freed as soon as it is served */
    TH_FROM_REPLAY
} th_call_source;

typedef struct th_call {
    uint64_t size, stream;
    uint64_t origin; /* the event's, or with TH_FROM_START the walk's number for the block */
    uint32_t slot;   /* names the block from its allocation to its free */
    uint16_t private_pool;
    uint8_t kind, source;
} th_call;

#endif
