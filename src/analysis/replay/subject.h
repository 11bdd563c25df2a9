/* An allocator on a device of its own, as a replay drives it. */
#ifndef TH_ANALYSIS_SUBJECT_H
#define TH_ANALYSIS_SUBJECT_H

#include "analysis/replay/allocator_kind.h"
#include "analysis/replay/call.h"
#include "analysis/support/text.h"

#include <tallyheap/tallyheap.h>

typedef struct th_replay_options {
    th_allocator_kind allocator;
    bool virtual_memory;
    bool oldest_first;        /* PyTorch chooses among equal blocks as 2.16 does, not by address */
    bool with_failed_request; /* if the script has one */
    bool is_one_pass_enough;  /* for a search: the trace has repeated steps of its own */
    uint64_t capacity;
    uint64_t passes;
    uint64_t lag;
} th_replay_options;

typedef struct th_replay_pass {
    int64_t peak_requested_bytes;
    int64_t peak_committed_bytes;
    int64_t driver_calls;
    int64_t host_waits;
} th_replay_pass;

typedef struct th_subject th_subject;
struct th_subject {
    /* `block` is the call's slot, and NULL unless live. */
    tally_status (*play)(th_subject *subject, const th_call *call, void **block);
    /* Gives the figures since it was last called. */
    tally_status (*end_pass)(th_subject *subject, th_replay_pass *pass);
    /* Needs every block freed. The subject is gone even if it fails. */
    bool (*close)(th_subject *subject, th_message *error);
    tally_oom oom;    /* after TALLY_ERROR_OUT_OF_MEMORY from an allocation */
    th_message error; /* after any other status */
};

/* NULL if the device or the allocator refuses its options. */
th_subject *th_open_tallyheap(th_replay_options options, th_message *error);
th_subject *th_open_pytorch(th_replay_options options);

#endif
