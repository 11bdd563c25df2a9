/* Counters for the totals and for the largest sites of the peak, a slice for each step, and a mark
 * for each failed request. A trace without times gets a microsecond for each event. */
#include "analysis/export/export.h"
#include "analysis/render/json_parts.h"

#include <inttypes.h>

enum { SITE_TRACKS = 12 };

typedef struct track {
    char *name; /* as JSON */
    uint64_t written;
    bool is_begun;
} track;

typedef struct writer {
    FILE *out;
    th_sites sites;
    track requested, committed, by_site[SITE_TRACKS];
    th_key_map track_of_site;
    uint64_t first_ns, now_ns, step_start_ns;
} writer;

static char *quoted(const char *text) {
    json_t *string = th_json_text(text);
    char *json = json_dumps(string, JSON_ENCODE_ANY);
    json_decref(string);
    return json;
}

static void write_microseconds(FILE *out, const char *key, uint64_t ns) {
    fprintf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, ns / 1000, ns % 1000);
}

static void begin_event(writer *w, char phase, const char *name, uint64_t ns) {
    fprintf(w->out, ",\n{\"ph\":\"%c\",\"pid\":1,\"tid\":1,\"name\":%s", phase, name);
    write_microseconds(w->out, "ts", ns);
}

static void set_counter(writer *w, track *counter, uint64_t value) {
    if (counter->is_begun && counter->written == value)
        return;
    counter->is_begun = true;
    counter->written = value;
    begin_event(w, 'C', counter->name, w->now_ns);
    fprintf(w->out, ",\"args\":{\"bytes\":%" PRIu64 "}}", value);
}

static void change_site(writer *w, const th_trace_block *block, bool adds) {
    size_t number = th_key_map_get(&w->track_of_site, th_site_of(&w->sites, block));
    if (number == TH_NOWHERE)
        return;
    track *counter = &w->by_site[number];
    set_counter(w, counter, adds ? counter->written + block->size : counter->written - block->size);
}

static void choose_sites(writer *w, const th_trace *trace) {
    th_moment peak = th_find_moment(trace, trace->peak_position, UINT64_MAX);
    th_holdings holdings = th_group_blocks(&peak, &w->sites, TH_BY_SITE);
    for (size_t i = 0; i < th_min(holdings.count, SITE_TRACKS); i++) {
        uint32_t site = (uint32_t)holdings.items[i].key;
        w->by_site[i].name = quoted(
            th_message_of("site %02zu: %s", i + 1, th_site_label(&w->sites, site).text).text);
        th_key_map_set(&w->track_of_site, site, i);
    }
    free(holdings.items);
    th_moment_release(&peak);
}

static void write_marks(writer *w, const th_walk *walk) {
    if (walk->event.kind == TH_EVENT_STEP) {
        begin_event(w, 'X', th_message_of("\"step %" PRIu64 "\"", walk->steps_done).text,
                    w->step_start_ns);
        write_microseconds(w->out, "dur", w->now_ns - w->step_start_ns);
        fputc('}', w->out);
        w->step_start_ns = w->now_ns;
    } else if (walk->event.kind == TH_EVENT_OOM) {
        char *site = quoted(th_site_label(&w->sites, th_site_of(&w->sites, &walk->block)).text);
        begin_event(w, 'i', "\"out of memory\"", w->now_ns);
        fprintf(w->out, ",\"s\":\"p\",\"args\":{\"request_bytes\":%" PRIu64 ",\"site\":%s}}",
                walk->block.size, site);
        free(site);
    }
}

static void write_event(writer *w, const th_walk *walk) {
    th_event_kind kind = walk->event.kind;
    uint64_t time_ns = walk->position > walk->trace->start_position ? walk->event.time_ns : 0;
    w->first_ns = w->first_ns ? w->first_ns : time_ns;
    if (!walk->trace->has_times)
        w->now_ns = walk->position * 1000;
    else if (time_ns > w->first_ns)
        w->now_ns = th_max(w->now_ns, time_ns - w->first_ns);
    if (walk->trace->recording.is_known)
        set_counter(w, &w->committed, walk->levels.committed);
    set_counter(w, &w->requested, walk->levels.requested);
    if (kind == TH_EVENT_FREE || kind == TH_EVENT_TAG)
        change_site(w, &walk->block, false);
    if (th_event_allocates(kind) || kind == TH_EVENT_TAG)
        change_site(w, &walk->held.items[walk->event.block].block, true);
    write_marks(w, walk);
}

void th_export_perfetto(FILE *out, const th_trace *trace) {
    writer w = {.out = out,
                .sites = th_sites_start(trace),
                .requested.name = quoted("requested"),
                .committed.name = quoted("committed")};
    choose_sites(&w, trace);
    char *title = quoted(th_trace_describe(trace).text);
    fprintf(
        out,
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":%"
        "s}},\n"
        "{\"ph\":\"M\",\"pid\":1,\"tid\":1,\"name\":\"thread_name\",\"args\":{\"name\":\"steps\"}}",
        title);
    for (th_walk walk = th_walk_start(trace, "Writing"); th_walk_next(&walk);)
        write_event(&w, &walk);
    fputs("\n]}\n", out);
    free(title);
    free(w.requested.name);
    free(w.committed.name);
    for (size_t i = 0; i < SITE_TRACKS; i++)
        free(w.by_site[i].name);
    th_key_map_release(&w.track_of_site);
    th_sites_release(&w.sites);
}
