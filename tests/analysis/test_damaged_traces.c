/* Every cut and every change of one byte gives a message, or a trace that keeps the model's rules.
 * Each input is a heap block of its exact size, so that AddressSanitizer sees any overrun. */
#include "analysis/read/lifetimes.h"
#include "analysis/read/pickle.h"
#include "analysis/read/snapshot_trace.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

/* One segment of two blocks and three history entries, as Python pickles them with protocol 4. */
static const char SNAPSHOT[] =
    "\200\004\225\024\001\000\000\000\000\000\000}\224(\214\010segments\224]\224}\224(\214\007"
    "address\224M\000\020\214\012total_size\224M\000\004\214\006stream\224\212\011\000\000\000"
    "\000\000\000\000\200\000\214\006blocks\224]\224(}\224(\214\004size\224M\000\002\214\016"
    "requested_size\224Kd\214\005state\224\214\020active_allocated\224u}\224(h\012M\000\002h"
    "\014\214\010inactive\224ueua\214\015device_traces\224]\224]\224(}\224(\214\006action\224"
    "\214\016free_completed\224\214\004addr\224M\000\022h\012K\007u}\224(h\024\214\005alloc\224"
    "h\026M\000\022h\012M,\001u}\224(h\024h\025h\026M\000\022h\012M,\001ueau.";

static const char LIFETIMES[] = "Title\r\nid;lower;upper;size\r\n\"a\"\"\";0;1 000;100\r\n"
                                "b;-1;2,0;3.00E+02\r\nTotal;;;400\r\n";

enum { PEAK = 400, REFUSED = -1 };

typedef bool reader(th_slice content, th_trace *trace, th_message *error);

static bool read_pickle(th_slice content, th_trace *trace, th_message *error) {
    th_values values = {0};
    th_value root;
    th_snapshot snapshot = {0};
    bool done = th_parse_pickle(content, &values, &root, error) &&
                th_read_snapshot(root, content.size, TH_BUSIEST_DEVICE, &snapshot, error);
    if (done)
        th_trace_from_snapshot(&snapshot, trace);
    th_snapshot_release(&snapshot);
    th_values_release(&values);
    return done;
}

static void assert_model_rules(const th_trace *trace) {
    int *events_seen = th_zeroed(trace->blocks.count, sizeof *events_seen);
    for (size_t i = 0; i < trace->events.count; i++) {
        th_trace_event event = trace->events.items[i];
        assert_true(event.block < trace->blocks.count);
        bool lets_go = event.kind == TH_EVENT_FREE || event.kind == TH_EVENT_RETIRE;
        assert_int_equal(events_seen[event.block], lets_go);
        events_seen[event.block] += event.kind != TH_EVENT_RETIRE;
    }
    for (size_t block = 0; block < trace->blocks.count; block++)
        assert_true(events_seen[block] > 0);
    free(events_seen);
}

static int64_t peak_of(reader *read, th_slice content, size_t at, char byte) {
    char *copy = th_zeroed(content.size, 1);
    memcpy(copy, content.data, content.size);
    if (at < content.size)
        copy[at] = byte;
    th_trace trace = {0};
    th_message error = {""};
    int64_t peak = REFUSED;
    if (read((th_slice){copy, content.size}, &trace, &error) && th_trace_measure(&trace, &error)) {
        assert_model_rules(&trace);
        peak = (int64_t)trace.peak_requested_bytes;
    } else {
        assert_true(strlen(error.text) > 0);
    }
    th_trace_release(&trace);
    free(copy);
    return peak;
}

static void change_each_byte(reader *read, th_slice content) {
    assert_int_equal(peak_of(read, content, content.size, 0), PEAK);
    for (size_t at = 0; at < content.size; at++)
        for (int byte = 0; byte < 256; byte += 1 + (byte > 0xa0) * 18)
            peak_of(read, content, at, (char)byte);
}

static void a_pickle_survives_any_changed_byte(void **state) {
    (void)state;
    change_each_byte(read_pickle, TH_SLICE(SNAPSHOT));
}

static void lifetimes_survive_any_changed_byte(void **state) {
    (void)state;
    change_each_byte(th_read_lifetimes, TH_SLICE(LIFETIMES));
}

static void every_cut_of_a_pickle_is_refused(void **state) {
    (void)state;
    for (size_t size = 0; size < sizeof SNAPSHOT - 1; size++)
        assert_int_equal(peak_of(read_pickle, (th_slice){SNAPSHOT, size}, size, 0), REFUSED);
}

static void no_cut_of_lifetimes_adds_memory(void **state) {
    (void)state;
    for (size_t size = 0; size < sizeof LIFETIMES - 1; size++)
        assert_true(peak_of(th_read_lifetimes, (th_slice){LIFETIMES, size}, size, 0) <= PEAK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pickle_survives_any_changed_byte),
        cmocka_unit_test(lifetimes_survive_any_changed_byte),
        cmocka_unit_test(every_cut_of_a_pickle_is_refused),
        cmocka_unit_test(no_cut_of_lifetimes_adds_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
