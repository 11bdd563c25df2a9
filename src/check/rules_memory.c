/* Rules for whole segments, and for the callbacks that move data. */
#include "check/capacity.h"

enum { SEGMENT_COUNT = 6 };

static size_t make_segments(th_range *segments) {
    const uint64_t most = th_tested.table.max_segments;
    const size_t count = most != 0 ? th_min(most, SEGMENT_COUNT) : SEGMENT_COUNT;
    for (size_t i = 0; i < count; i++)
        segments[i] = th_make_segment((1 + i % 3) * th_tested.page);
    return count;
}

static void segments_are_aligned(void) {
    if (th_has_handles())
        th_rule_skip("segments are handles");
    th_range segments[SEGMENT_COUNT];
    const size_t count = make_segments(segments);
    for (size_t i = 0; i < count; i++)
        th_require_aligned("allocate", segments[i].address);
}

static void require_apart(th_range a, th_range b) {
    TH_REQUIRE(th_has_places() ? !th_ranges_overlap(a, b) : a.address != b.address,
               "%" PRIu64 " bytes at 0x%" PRIx64 " and %" PRIu64 " bytes at 0x%" PRIx64
               " are live at once",
               a.size, a.address, b.size, b.address);
}

static void segments_are_apart(void) {
    th_range segments[SEGMENT_COUNT];
    const size_t count = make_segments(segments);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            require_apart(segments[i], segments[j]);
}

static void segments_hold_data(void) {
    th_range segments[SEGMENT_COUNT];
    const size_t count = make_segments(segments);
    for (size_t i = 0; i < count; i++)
        th_fill(NULL, segments[i], (uint8_t)(i + 1));
    for (size_t i = 0; i < count; i++)
        th_expect(NULL, segments[i], (uint8_t)(i + 1), "after several segments were filled");
}

/* No other rule fills part of a word, so a `fill` that cannot is charged to this one alone. */
static void work_is_exact(void) {
    enum { START = 1001, SIZE = 70001, TARGET = 200003 }; /* odd, to catch any rounding */
    const th_range segment = th_make_segment(th_tested.page);
    th_fill(NULL, segment, 1);
    th_fill(NULL, th_part(segment, START, SIZE), 2);
    th_expect(NULL, th_part(segment, 0, START), 1, "before a filled range");
    th_expect(NULL, th_part(segment, START, SIZE), 2, "in a filled range");
    th_expect(NULL, th_part(segment, START + SIZE, SIZE), 1, "after a filled range");
    if (th_can(TH_HAS_COPY)) {
        th_fill(NULL, th_part(segment, TARGET - START, 2 * START + SIZE), 3);
        th_copy(NULL, th_part(segment, TARGET, SIZE), th_part(segment, START, SIZE));
        th_expect(NULL, th_part(segment, TARGET - START, START), 3, "before a copy");
        th_expect(NULL, th_part(segment, TARGET, SIZE), 2, "in a copy");
        th_expect(NULL, th_part(segment, TARGET + SIZE, START), 3, "after a copy");
    }
}

static void cycle_segment(uint64_t size) {
    uint64_t address = 0;
    TH_CALL(allocate, size, &address);
    TH_CALL(free, address, size);
}

static void free_returns_memory(void) {
    th_require_no_leak(cycle_segment, "free");
}

static void no_room_is_out_of_memory(void) {
    if (!th_runs_out(TH_SUPPLY(allocate, free))) {
        TH_REQUIRE(th_tested.table.max_segment_size != 0, "`allocate` granted petabytes");
        th_rule_skip("the device did not fill up within its bounds on segments");
    }
    const th_range segment = th_make_segment(th_tested.page);
    th_fill(NULL, segment, 1);
    th_expect(NULL, segment, 1, "after running out of memory");
}

static void free_waits_for_work(void) {
    th_prepare_delay();
    const th_range witness = th_make_segment(th_tested.page);
    th_range doomed = {.size = witness.size};
    TH_CALL(allocate, doomed.size, &doomed.address);
    th_fill(NULL, doomed, 1);
    th_fill(NULL, witness, 2);
    th_settle(NULL);
    th_delay(NULL);
    th_copy(NULL, witness, doomed);
    TH_CALL(free, doomed.address, doomed.size);
    th_expect(NULL, witness, 1, "copied from a segment that was freed meanwhile");
}

static void churn_segments(unsigned number, tally_stream stream) {
    enum { ROUNDS = 50, SAMPLE = 4096 };
    const uint8_t mark = (uint8_t)(number + 1);
    for (int round = 0; round < ROUNDS; round++) {
        th_range sample = {.size = SAMPLE};
        void *event = NULL;
        TH_CALL(allocate, th_tested.page, &sample.address);
        th_fill(stream, sample, mark);
        if (th_can(TH_HAS_EVENTS)) {
            TH_CALL(event_create, &event);
            th_record_event(event, stream);
            TH_CALL(event_synchronize, event);
            TH_CALL(event_destroy, event);
        }
        th_expect(stream, sample, mark, "in a segment of one thread");
        TH_CALL(free, sample.address, th_tested.page);
    }
}

static void callbacks_run_on_any_thread(void) {
    th_need_segments(TH_THREAD_COUNT);
    th_on_threads(churn_segments);
}

const th_rule th_memory_rules[] = {
    {"segment-alignment", "Segments start on the table's alignment", 0, segments_are_aligned},
    {"segment-overlap", "Live segments never overlap", 0, segments_are_apart},
    {"segment-data", "Every byte of a segment keeps what was written to it", TH_HAS_BYTES,
     segments_hold_data},
    {"exact-work", "`fill`, `copy` and `read` touch exactly their range, to the byte", TH_HAS_BYTES,
     work_is_exact},
    {"free-returns", "`free` gives the memory back", TH_HAS_MEMORY_INFO, free_returns_memory},
    {"out-of-memory", "No room is TALLY_ERROR_OUT_OF_MEMORY, and the device works afterwards", 0,
     no_room_is_out_of_memory},
    {"free-waits", "Without events, `free` waits for queued work",
     TH_MUST_WAIT_IN_FREE | TH_HAS_BYTES | TH_HAS_COPY, free_waits_for_work},
    {"threads", "Callbacks work on any thread, and on several at once", 0,
     callbacks_run_on_any_thread},
    {0},
};
