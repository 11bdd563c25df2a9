/* The caching allocator, as the layers above see it. */
#ifndef TH_POOL_POOL_H
#define TH_POOL_POOL_H

#include "backend/driver.h"
#include "base/allocator.h"
#include "base/lock.h"
#include "ledger/board.h"
#include "ledger/books.h"

#include <tallyheap/events.h>
#include <tallyheap/views.h>

typedef struct th_pool th_pool;

/* How a pool reaches its device. Both callbacks run with no pool lock held. */
typedef struct th_pool_owner {
    void *context;
    const char *device_name;
    th_account *account; /* where its committed bytes are added to the device's */
    /* Calls th_pool_relieve on the device's other pools. True if any gave something back. */
    bool (*relieve)(void *context, const th_pool *asking, uint64_t awaited);
    /* Handles tally_allocator_destroy. */
    tally_status (*destroy)(void *context, th_pool *pool);
    tally_device device;
} th_pool_owner;

/* The driver and the device's name outlive the pool. */
tally_status th_pool_create(th_driver *driver, const th_pool_owner *owner, const char *options,
                            th_pool **created);
/* Waits for the device and gives all memory back, so the caller holds no lock. Refused while blocks
 * are live. */
tally_status th_pool_empty(th_pool *pool);
/* Refused unless the pool is empty. After any failure it is still whole. */
tally_status th_pool_destroy(th_pool *pool);

tally_allocator *th_pool_allocator(th_pool *pool);
/* The pool itself, or the one at the bottom of a stack of wrappers. NULL if there is none. */
th_pool *th_pool_beneath(tally_allocator *allocator);

/* A queue in which a runtime keeps work before the driver sees it. `drain` runs with no lock held,
 * and tells whether the driver now has all work that was queued before the call. */
typedef struct th_host_queue {
    tally_status (*drain)(const th_pool *pool, bool *is_drained);
} th_host_queue;

/* From now on an event proves nothing about frees since the last drain, as it may overtake their
 * work. Until the next, their memory serves only its own stream. A pool whose backend has `drain`
 * starts this way. */
void th_pool_expect_host_queue(th_pool *pool, th_host_queue queue);

/* Sets the option undeclared_uses, cheaply enough to repeat for each request. */
void th_pool_expect_undeclared_uses(th_pool *pool);

/* The caller of the next six holds no lock. */

/* Repeats set_access on all mapped memory, after the backend has gained a peer. */
tally_status th_pool_reopen(th_pool *pool);
/* Gives back idle memory for another pool's sake, and waits for no more than `awaited` bytes of it.
 * True if there was any. */
bool th_pool_relieve(th_pool *pool, uint64_t awaited);
/* Whether a live block starts at the pointer. */
bool th_pool_has_block(th_pool *pool, const void *pointer);
/* False if the block is not this pool's, or could not be freed. tally_free then tells why. */
bool th_pool_try_free(th_pool *pool, void *pointer);
/* Changes a block's size where it lies, if it can. Either way it tells the former size, which is
 * all that a `size` of 0 asks for. */
tally_status th_pool_resize(th_pool *pool, void *pointer, uint64_t size, uint64_t *former_size,
                            bool *is_resized);
/* Zeroes the first bytes of a live block of a pool on the CPU, or of a range inside one. */
void th_pool_zero(th_pool *pool, void *pointer, uint64_t size);
/* Copies from a live block that is freed next. If it is this pool's, its bytes may be lost. */
void th_pool_move_out(th_pool *pool, void *target, const void *source, uint64_t size);

/* Comes before and after a change of a thread's common tag. A default pool adds `name`, which may
 * be NULL, to its tags, and fails if it has no room for it. */
tally_status th_pool_expect_common_tag(th_pool *pool, const char *name);

/* The pool's books in other projects' terms. */
tally_xla_stats th_pool_xla_stats(th_pool *pool);
void th_pool_clear_xla_stats(th_pool *pool);
tally_torch_stats th_pool_torch_stats(th_pool *pool);
/* For readers that need the books themselves, such as scopes. They hold the lock meanwhile. */
th_lock *th_pool_lock_of(th_pool *pool);
th_books *th_pool_books(th_pool *pool);

/* From the first observer on, the books that a pool gives out count the observed memory too. */
tally_status th_pool_add_observer(th_pool *pool, const char *name, tally_observer **created);
bool th_pool_is_combined(th_pool *pool);

/* As th_pool_beneath, for a public call named `call`, which fails if there is no pool. */
tally_status th_pool_find(tally_allocator *allocator, const char *call, th_pool **pool);
const th_driver *th_pool_driver(const th_pool *pool);
const th_pool_owner *th_pool_owner_of(const th_pool *pool);
bool th_pool_is_capturing(const th_pool *pool);
/* False during a capture, and if the stream has been retired and so may no longer exist. */
bool th_pool_may_queue_on(th_pool *pool, tally_stream stream);
/* Drains the host queue, if there is one. Unless that is done, new work may overtake its work. */
tally_status th_pool_drain(th_pool *pool, bool *is_drained);
/* Drains before a stream's end is marked by an event. It fails if the backend declines. A framework
 * may have set no drain, so there the caller vouches for what could not be drained. */
tally_status th_pool_drain_before(th_pool *pool, const char *purpose);

#endif
