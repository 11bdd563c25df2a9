/* The option `annotate`: shows a pool's blocks to an outside tool. */
#ifndef TH_OBSERVE_TOOLS_TOOLS_H
#define TH_OBSERVE_TOOLS_TOOLS_H

#include "observe/subscriptions.h"
#include "observe/tools/heaps.h"

typedef enum th_workspace_change {
    TH_WORKSPACE_MADE,
    TH_WORKSPACE_ACQUIRED,
    TH_WORKSPACE_RELEASED,
    TH_WORKSPACE_DROPPED
} th_workspace_change;

/* Zero is no tool. */
typedef struct th_annotation {
    th_sink sink;
    /* If set, it hears of the workspaces in place of `sink`. */
    void (*follow_workspace)(const tally_event *block, th_workspace_change change);
    th_heaps heaps;
    bool checks_bounds; /* the tool reports an access outside any block */
    bool pins_sizes;    /* a resize in place would make it forget which bytes were written */
} th_annotation;

tally_status th_annotation_check(const char *choice);
/* Sets `sink.callback` if a tool is to hear of a pool of this device. */
void th_annotation_open(th_annotation *annotation, const char *choice, tally_device device,
                        bool is_host_memory);
/* The pool holds no memory. */
void th_annotation_close(th_annotation *annotation);

/* Each tool's part. The `open` functions give false if the tool is not in the process, and say so
 * once if the user has asked for it. */
bool th_sanitizers_open(th_annotation *annotation);
bool th_nvtx_open(th_annotation *annotation, bool is_asked_for);
bool th_mstx_open(th_annotation *annotation, bool is_asked_for);
bool th_msmemscope_open(th_annotation *annotation, bool is_asked_for);
bool th_msmemscope_steps_open(th_annotation *annotation, bool is_asked_for);

#endif
