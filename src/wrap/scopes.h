/* What the layers above know of scopes, beyond the public calls. */
#ifndef TH_WRAP_SCOPES_H
#define TH_WRAP_SCOPES_H

#include "base/compiler.h"

#include <tallyheap/scopes.h>

/* `fresh` has just been opened. Stacks of wrappers can end in the same books. */
bool th_scopes_share_books(const tally_scope *fresh, const tally_scope *other);

#endif
