/* What rules are made of: memory, streams, events, and work whose result can be checked.
 *
 * Whatever is made here is given back when the rule ends. Only the rule's main thread makes things.
 */
#ifndef TH_CHECK_FIXTURES_H
#define TH_CHECK_FIXTURES_H

#include "check/subject.h"

#include <inttypes.h>

typedef struct th_range {
    uint64_t address, size;
} th_range;

static inline th_range th_part(th_range whole, uint64_t offset, uint64_t size) {
    return (th_range){whole.address + offset, size};
}

static inline bool th_ranges_overlap(th_range a, th_range b) {
    return a.address < b.address + b.size && b.address < a.address + a.size;
}

/* What the backend says, or TALLY_UNSET. */
int64_t th_free_bytes(void);
int64_t th_total_bytes(void);

/* Whole pages: about `wanted`, but no more than a segment may hold, or a share of the device. */
uint64_t th_fitting_size(uint64_t wanted);
/* The same for each of `count` reservations. */
uint64_t th_fitting_reservation(uint64_t wanted, uint64_t count);
/* Skips the rule unless the device allows this many more segments or extents. */
void th_need_segments(uint64_t count);

/* Handles need no alignment. */
void th_require_aligned(const char *call, uint64_t address);

th_range th_make_segment(uint64_t wanted);
/* Skips the rule if the device's bounds do not allow it. */
th_range th_make_reservation(uint64_t size);
void th_release_reservations(void);
tally_stream th_make_stream(void);
void *th_make_event(void);
void th_fixtures_release(void);

/* These do nothing on a backend without work, so that the rest of a rule still runs. */
void th_fill(tally_stream stream, th_range range, uint8_t byte);
/* Waits for the stream. `when` completes the sentence "wrong data ...". */
void th_expect(tally_stream stream, th_range range, uint8_t byte, const char *when);

void th_copy(tally_stream stream, th_range target, th_range source);

/* Gives the driver any work that the backend keeps on the host. */
void th_drain(void);
/* Drains first, so that the event follows all of the stream's work. */
void th_record_event(void *event, tally_stream stream);
bool th_is_done(void *event);

/* Comes first in a rule that uses the next three. */
void th_prepare_delay(void);
/* Queues enough work to hold the stream back, while the host and other streams go ahead. */
void th_delay(tally_stream stream);
void th_settle(tally_stream stream);
/* Ends a rule of stream order. It is inconclusive unless `fast` is seen to get ahead of `slow`. */
void th_confirm_overtaking(tally_stream slow, tally_stream fast);

/* Runs `work` on several threads at once. Each gets a number, and a stream of its own if it can. */
void th_on_threads(void (*work)(unsigned number, tally_stream stream));

#endif
