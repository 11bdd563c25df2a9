/* Turns the records of one device into events. Opening the file has checked their fields. */
#ifndef TH_ANALYSIS_RECORDING_SOURCE_H
#define TH_ANALYSIS_RECORDING_SOURCE_H

#include "analysis/read/recording_labels.h"
#include "analysis/read/records.h"

/* Where the fields of a record are. */
enum { TH_AT_POOL, TH_AT_ADDRESS };
enum {
    TH_ALLOC_SIZE = 2,
    TH_ALLOC_ROUNDING,
    TH_ALLOC_STACK,
    TH_ALLOC_STREAM,
    TH_ALLOC_FLAGS,
    TH_ALLOC_TAG,
    TH_ALLOC_PRIVATE_POOL,
    TH_ALLOC_LABEL
};
enum { TH_COMMIT_SIZE = 1, TH_COMMIT_FLAGS };
enum { TH_FREE_FLAGS = 2, TH_TAG_TEXT = 2, TH_MAP_SIZE = 2, TH_MAP_FLAGS };
enum { TH_OOM_STACK = 1, TH_OOM_STREAM, TH_OOM_VERDICT, TH_OOM_REQUEST, TH_OOM_LABEL = 13 };
enum { TH_LABEL_DEVICE, TH_LABEL_KIND = 2, TH_LABEL_MODULE, TH_LABEL_SIZE, TH_KEEPER_TEXT = 0 };
/* From the start of the label in ALLOC and OOM. */
enum { TH_AT_KIND, TH_AT_PHASE, TH_AT_MODULE };

typedef struct th_recording_source {
    th_source source;
    th_records records;
    /* From the ids of the file to the trace's names. */
    TH_ARRAY(uint32_t) texts, stacks;
    th_key_map pools; /* those of the device */
    bool has_own_steps, lacks_committed;
    uint64_t record_count;
    th_trace *measured; /* the trace, while the first walk still has things to tell it */

    th_labels labels;
    th_key_map private_pools;

    th_key_map live, pending; /* from an address to a block, and to a size */
    TH_ARRAY(uint64_t) sizes; /* allocated, by block */
    TH_ARRAY(size_t) spare_blocks;
    uint64_t committed, pending_bytes;
    bool has_stated_pending, must_repeat;
} th_recording_source;

th_recording_source *th_new_recording_source(th_records records);

#endif
