/* Recounts the books from the heap, and checks each record against its neighbours. */
#ifndef TH_POOL_API_VERIFY_H
#define TH_POOL_API_VERIFY_H

#include "pool/core/state.h"

tally_status th_pool_verify(tally_allocator *self);

#endif
