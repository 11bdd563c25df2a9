/* What the layers above know of scopes, beyond the public calls. */
#ifndef TH_WRAP_SCOPES_H
#define TH_WRAP_SCOPES_H

#include "base/compiler.h"

#include <tallyheap/scopes.h>

/* Whether two scopes measure the same books, as those on two wrappers over one pool do. `fresh` has
 * just been opened, so its books still exist. */
bool th_scopes_share_books(const tally_scope *fresh, const tally_scope *other);

#endif
