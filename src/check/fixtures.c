#include "check/fixtures.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FIXTURES = 16, MOST_DELAY_FILLS = 4096, SHARES_OF_DEVICE = 16, SPARE_BYTES = 4096 };
#define DELAY_SECONDS 0.02
#define BALLAST_SIZE (16 * TH_MIB)

static th_range segments[MOST_FIXTURES], reservations[MOST_FIXTURES];
static tally_stream streams[MOST_FIXTURES];
static void *events[MOST_FIXTURES];
static size_t segment_count, reservation_count, stream_count, event_count;
static th_range ballast;
static unsigned delay_fills;

typedef struct memory_info {
    int64_t free_bytes, total_bytes;
} memory_info;

static memory_info ask_memory_info(void) {
    memory_info info = {TALLY_UNSET, TALLY_UNSET};
    if (th_can(TH_HAS_MEMORY_INFO))
        TH_CALL(memory_info, &info.free_bytes, &info.total_bytes);
    return info;
}

int64_t th_free_bytes(void) {
    return ask_memory_info().free_bytes;
}

int64_t th_total_bytes(void) {
    return ask_memory_info().total_bytes;
}

uint64_t th_fitting_size(uint64_t wanted) {
    const int64_t total = th_total_bytes();
    if (total > 0)
        wanted = th_min(wanted, (uint64_t)total / SHARES_OF_DEVICE);
    if (th_tested.table.max_segment_size != 0)
        wanted = th_min(wanted, th_tested.table.max_segment_size);
    return th_max(th_round_down(wanted, th_tested.page), th_tested.page);
}

uint64_t th_fitting_reservation(uint64_t wanted, uint64_t count) {
    if (th_tested.table.max_reservation != 0)
        wanted = th_min(wanted, th_tested.table.max_reservation);
    if (th_tested.table.max_addresses != 0)
        wanted = th_min(wanted, th_tested.table.max_addresses / count);
    return th_max(th_round_down(wanted, th_tested.page), th_tested.page);
}

void th_need_segments(uint64_t count) {
    if (th_tested.table.max_segments != 0 && segment_count + count > th_tested.table.max_segments)
        th_rule_skip("the device allows too few segments");
}

void th_require_aligned(const char *call, uint64_t address) {
    if (th_has_handles())
        return;
    TH_REQUIRE(address != 0, "`%s` succeeded and gave the address 0", call);
    TH_REQUIRE(address % th_tested.table.alignment == 0,
               "`%s` gave 0x%" PRIx64 ", which is not a multiple of the alignment, %" PRIu64, call,
               address, th_tested.table.alignment);
}

th_range th_make_segment(uint64_t wanted) {
    th_need_segments(1);
    th_range segment = {.size = th_fitting_size(wanted)};
    TH_CALL(allocate, segment.size, &segment.address);
    return segments[segment_count++] = segment;
}

th_range th_make_reservation(uint64_t size) {
    const tally_backend *table = &th_tested.table;
    uint64_t total = size;
    for (size_t i = 0; i < reservation_count; i++)
        total += reservations[i].size;
    if ((table->max_reservation != 0 && size > table->max_reservation) ||
        (table->max_addresses != 0 && total > table->max_addresses))
        th_rule_skip("the device allows too few addresses");
    th_range area = {.size = size};
    TH_CALL(reserve, size, &area.address);
    return reservations[reservation_count++] = area;
}

void th_release_reservations(void) {
    while (reservation_count > 0) {
        const th_range area = reservations[--reservation_count];
        TH_CALL(unreserve, area.address, area.size);
    }
}

tally_stream th_make_stream(void) {
    TH_CALL(stream_create, &streams[stream_count]);
    return streams[stream_count++];
}

void *th_make_event(void) {
    TH_CALL(event_create, &events[event_count]);
    return events[event_count++];
}

void th_fixtures_release(void) {
    for (size_t i = 0; i < stream_count; i++)
        th_settle(streams[i]);
    th_settle(NULL);
    while (event_count > 0)
        TH_CALL(event_destroy, events[--event_count]);
    while (stream_count > 0)
        TH_CALL(stream_destroy, streams[--stream_count]);
    th_release_reservations();
    while (segment_count > 0) {
        segment_count--;
        TH_CALL(free, segments[segment_count].address, segments[segment_count].size);
    }
}

void th_fill(tally_stream stream, th_range range, uint8_t byte) {
    if (th_can(TH_HAS_WORK))
        TH_CALL(fill, stream, range.address, byte, range.size);
}

void th_copy(tally_stream stream, th_range target, th_range source) {
    TH_CALL(copy, stream, target.address, source.address, th_min(target.size, source.size));
}

void th_expect(tally_stream stream, th_range range, uint8_t byte, const char *when) {
    if (!th_can(TH_HAS_WORK))
        return;
    uint8_t *seen = malloc(range.size);
    TH_REQUIRE(seen != NULL, "the host has no memory to read into");
    memset(seen, ~byte, range.size);
    TH_CALL(read, stream, seen, range.address, range.size);
    if (th_can(TH_HAS_BYTES) && (seen[0] != byte || memcmp(seen, seen + 1, range.size - 1) != 0)) {
        uint64_t at = 0;
        while (seen[at] == byte)
            at++;
        th_rule_fail("wrong data %s: byte %" PRIu64 " of %" PRIu64 " is 0x%02x, not 0x%02x", when,
                     at, range.size, seen[at], byte);
    }
    free(seen);
}

void th_drain(void) {
    if (!th_can(TH_HAS_DRAIN))
        return;
    int32_t is_drained = 0;
    TH_CALL(drain, &is_drained);
    TH_REQUIRE(is_drained != 0, "`drain` declined, on a thread that was in no other call");
}

void th_record_event(void *event, tally_stream stream) {
    th_drain();
    TH_CALL(event_record, event, stream);
}

bool th_is_done(void *event) {
    int32_t done = -1;
    TH_CALL(event_query, event, &done);
    TH_REQUIRE(done != -1, "`event_query` succeeded and did not set `done`");
    return done != 0;
}

/* It reads the byte after the ballast, so that the rules for events do not rest on events. */
void th_settle(tally_stream stream) {
    uint8_t byte = 0;
    if (ballast.size > 0)
        TH_CALL(read, stream, &byte, ballast.address + ballast.size, 1);
}

void th_delay(tally_stream stream) {
    for (unsigned i = 0; i < delay_fills; i++)
        th_fill(stream, ballast, (uint8_t)i);
}

/* The witness is an event and not data, since a race on purpose would upset a validation tool. An
 * event that is still not done once its stream has finished witnesses nothing. */
static bool overtakes(tally_stream slow, tally_stream fast, void *event) {
    th_delay(slow);
    th_record_event(event, slow);
    th_settle(fast);
    const bool was_behind = !th_is_done(event);
    th_settle(slow);
    return was_behind && th_is_done(event);
}

void th_confirm_overtaking(tally_stream slow, tally_stream fast) {
    enum { TRIES = 4 }; /* a busy host may sleep through the delay */
    void *event = th_make_event();
    th_settle(slow);
    for (int tries = 0; tries < TRIES; tries++)
        if (overtakes(slow, fast, event))
            return;
    th_rule_doubt("no stream was seen to overtake another, so it may hold whatever events do");
}

static double time_a_delay(void) {
    const double start = th_check_seconds();
    th_delay(NULL);
    th_settle(NULL);
    return th_check_seconds() - start;
}

/* Devices differ a thousandfold in speed, so the amount of work is measured. The first run pays for
 * fresh pages, and does not count. */
void th_prepare_delay(void) {
    const th_range segment = th_make_segment(BALLAST_SIZE);
    ballast = th_part(segment, 0, segment.size - SPARE_BYTES);
    delay_fills = 1;
    (void)time_a_delay();
    while (th_can(TH_HAS_BYTES) && delay_fills < MOST_DELAY_FILLS && time_a_delay() < DELAY_SECONDS)
        delay_fills *= 2;
}

typedef struct worker {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*work)(unsigned number, tally_stream stream);
    unsigned number;
    tally_stream stream;
} worker;

static void *run_worker(void *argument) {
    const worker *self = argument;
    pthread_barrier_wait(self->start);
    self->work(self->number, self->stream);
    return NULL;
}

void th_on_threads(void (*work)(unsigned number, tally_stream stream)) {
    worker workers[TH_THREAD_COUNT];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, TH_THREAD_COUNT);
    for (unsigned i = 0; i < TH_THREAD_COUNT; i++) {
        workers[i] = (worker){.start = &start, .work = work, .number = i};
        workers[i].stream = th_can(TH_HAS_TWO_STREAMS) ? th_make_stream() : NULL;
        TH_REQUIRE(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) == 0,
                   "the host cannot start a thread");
    }
    for (unsigned i = 0; i < TH_THREAD_COUNT; i++)
        pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&start);
}
