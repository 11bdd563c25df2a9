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
uint64_t th_more_than_the_device(void);
/* Skips the rule unless the device allows this many more. */
void th_need_segments(uint64_t count);

void th_require_aligned(const char *call, uint64_t address);
void th_require_out_of_memory(const char *call, uint64_t size, tally_status status);
/* `cycle` takes memory and gives it back through `call`. Skips if free memory is not known. */
void th_require_no_leak(void (*cycle)(uint64_t size), const char *call);

th_range th_make_segment(uint64_t wanted);
tally_stream th_make_stream(void);
void *th_make_event(void);
void th_fixtures_release(void);

/* These do nothing on a backend without work, so that the rest of a rule still runs. */
void th_fill(tally_stream stream, th_range range, uint8_t byte);
/* Waits for the stream. `when` completes the sentence "wrong data ...". */
void th_expect(tally_stream stream, th_range range, uint8_t byte, const char *when);

void th_copy(tally_stream stream, th_range target, th_range source);

/* Comes first in a rule that uses the next two. */
void th_prepare_delay(void);
/* Queues enough work to hold the stream back, while the host and other streams go ahead. */
void th_delay(tally_stream stream);
void th_settle(tally_stream stream);

/* Runs `work` on several threads at once. Each gets a number, and a stream of its own if it can. */
void th_on_threads(void (*work)(unsigned number, tally_stream stream));

#endif
