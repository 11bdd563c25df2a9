/* One scratch block for each lane. It is an ordinary block, so stream order keeps it safe. */
#ifndef TH_POOL_CACHE_WORKSPACE_H
#define TH_POOL_CACHE_WORKSPACE_H

#include "pool/memory/idle.h"

/* These two free a workspace only if it has been released. The second looks at public lanes
 * alone. */
void th_workspace_drop(th_pool *pool, th_lane *lane);
void th_workspaces_drop(th_pool *pool, th_selection selection);
/* The lane in which the stream holds a workspace, or NULL. */
th_lane *th_workspace_holder(const th_pool *pool, const th_stream *stream);

#endif
