/* The tag that a thread has set for every device at once. A default allocator gives it to the
 * thread's new blocks, unless the thread has a tag of its own there. */
#ifndef TH_LEDGER_COMMON_TAG_H
#define TH_LEDGER_COMMON_TAG_H

#include "base/status.h"

/* This thread's, or NULL. */
const char *th_common_tag(void);
/* Whether any thread has one. */
bool th_common_tag_is_in_use(void);
/* `name` is copied, and NULL ends the tag. */
tally_status th_common_tag_set(const char *name);

#endif
