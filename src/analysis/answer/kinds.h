/* What the blocks are to the model: as the file states it, or else inferred. */
#ifndef TH_ANALYSIS_KINDS_H
#define TH_ANALYSIS_KINDS_H

#include "analysis/answer/lives.h"

typedef enum th_kinds_origin {
    TH_KINDS_UNKNOWN, /* nothing tells, so all is "other" */
    TH_KINDS_STATED,
    TH_KINDS_INFERRED
} th_kinds_origin;

/* Where the file states no kinds, this labels the blocks of all later walks with a kind and a
 * module. `lives` gets the blocks with their kinds either way, unless nothing tells. */
th_kinds_origin th_infer_kinds(th_trace *trace, th_lives *lives);

static inline th_memory_kind th_kind_of(const th_trace_block *block) {
    return block->kind && block->kind < TH_KIND_COUNT ? block->kind : TH_KIND_OTHER;
}

/* As in JSON. */
const char *th_kind_name(th_memory_kind kind);

#endif
