/* The rows of an msMemScope dump that matter to memory, in the order in which they happened. */
#ifndef TH_ANALYSIS_MEMSCOPE_ROWS_H
#define TH_ANALYSIS_MEMSCOPE_ROWS_H

#include "analysis/model/trace.h"

typedef enum th_memscope_pool {
    TH_MEMSCOPE_HAL,
    TH_MEMSCOPE_PTA,
    TH_MEMSCOPE_PTA_WORKSPACE,
    TH_MEMSCOPE_MINDSPORE,
    TH_MEMSCOPE_ATB,
    TH_MEMSCOPE_PINNED,
    TH_MEMSCOPE_POOL_COUNT
} th_memscope_pool;

/* The device of pinned rows. */
#define TH_MEMSCOPE_HOST INT64_C(-1)

/* Numbers that a row lacks are TALLY_UNSET. */
typedef struct th_memscope_row {
    th_trace_event event; /* ALLOC, FREE or STEP */
    th_trace_block block;
    th_memscope_pool pool;
    int64_t id, process, device, allocation;
    int64_t total, used; /* the pool's, after the event */
    bool has_owner;      /* which is then the tag */
    bool is_shadow;      /* the tool did not record it when it happened, or made it up */
    bool ends_step;      /* a STEP is the start of a range, or else Python's step() */
} th_memscope_row;

typedef TH_ARRAY(th_memscope_row) th_memscope_rows;

/* Names go into the trace. Free rows->items, whatever the result. */
bool th_read_memscope_rows(th_slice content, th_trace *trace, th_memscope_rows *rows,
                           th_message *error);

#endif
