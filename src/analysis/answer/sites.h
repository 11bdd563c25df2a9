/* Whom a block is charged to. A site is the innermost line of the user's own code in its stack.
 * Failing that it is the most telling frame there is, then the tag, then the block's size class. */
#ifndef TH_ANALYSIS_SITES_H
#define TH_ANALYSIS_SITES_H

#include "analysis/answer/frame_names.h"
#include "analysis/model/trace.h"

typedef struct th_sites {
    const th_trace *trace;
    uint8_t *frame_ranks;
    struct th_stack_choice *choices; /* by stack */
    TH_ARRAY(uint64_t) keys;         /* by site */
    th_key_map numbers;
} th_sites;

th_sites th_sites_start(const th_trace *trace);
/* Sites are numbered from 0 as they are met. */
uint32_t th_site_of(th_sites *sites, const th_trace_block *block);
/* The frame of library code, within the site, that allocated. TH_NO_FRAME if there is none. */
uint32_t th_part_of(const th_sites *sites, uint32_t stack);
#define TH_NO_FRAME UINT32_MAX

#define TH_NO_STACK "(no stack recorded)"

/* Such as "train.py:33 in forward". It is the same on another machine or in another checkout. */
th_message th_site_label(const th_sites *sites, uint32_t site);
/* The frames worth showing, innermost first: Python's if there are any, and none of the allocator
 * or the interpreter. `from_site` leaves out those within the site, and the framework's among its
 * callers. Returns their number. */
size_t th_shown_frames(const th_sites *sites, uint32_t stack, bool from_site,
                       uint32_t frames[TH_MAX_STACK_DEPTH]);

typedef enum th_frame_owner { TH_OWNER_FRAMEWORK, TH_OWNER_LIBRARY, TH_OWNER_USER } th_frame_owner;
th_frame_owner th_owner_of(const th_sites *sites, uint32_t frame);

void th_sites_release(th_sites *sites);

#endif
