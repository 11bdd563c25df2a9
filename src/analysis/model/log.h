/* The out-of-memory messages of a job's logs. */
#ifndef TH_ANALYSIS_LOG_H
#define TH_ANALYSIS_LOG_H

#include "analysis/support/memory.h"

#include <tallyheap/tallyheap.h>

typedef enum th_figure {
    TH_FIGURE_REQUEST,
    TH_FIGURE_TOTAL,
    TH_FIGURE_FREE,
    TH_FIGURE_LIMIT,
    TH_FIGURE_ALLOCATED, /* without TH_FIGURE_PRIVATE */
    TH_FIGURE_PRIVATE,   /* idle within private pools */
    TH_FIGURE_CACHED,
    TH_FIGURE_RESERVED,
    TH_FIGURE_PENDING,
    TH_FIGURE_THIS_PROCESS,
    TH_FIGURE_OTHER_PROCESSES,
    TH_FIGURE_NON_PYTORCH, /* which only MPS states, and counts towards its limit */
    TH_FIGURE_COUNT
} th_figure;

typedef enum th_failing_part {
    TH_PART_CUDA, /* also HIP, which has the same Python names */
    TH_PART_NPU,
    TH_PART_XPU,
    TH_PART_MPS,
    TH_PART_HOST,
    TH_PART_TALLYHEAP
} th_failing_part;

/* A number that the message lacks is TALLY_UNSET. */
typedef struct th_oom_message {
    const char *path; /* borrowed */
    uint64_t line;
    uint64_t count; /* the distinct messages of its rank and device, of which it is the last */
    int64_t rank, device;
    char device_name[32];
    th_failing_part part;
    int64_t figures[TH_FIGURE_COUNT];
    int64_t verdict;          /* which tallyheap's own messages state, or 0 */
    bool is_process_inferred; /* the message lists this process as if it were another */
    bool is_at_limit;         /* it blames the memory fraction, with no figure for it */
    bool exceeds_segment;     /* the request is larger than an expandable segment may grow */
    bool is_before_2_1;       /* of PyTorch on CUDA, which had no expandable segments until then */
} th_oom_message;

/* The last message of each file, rank and device, in the order of the logs. */
typedef TH_ARRAY(th_oom_message) th_log;

#endif
