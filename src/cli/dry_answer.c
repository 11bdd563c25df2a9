#include "cli/dry_answer.h"

#include "analysis/page/page.h"
#include "analysis/render/report_answer.h"
#include "analysis/render/text_parts.h"

#include <inttypes.h>

static const char *const verdict_names[] = {"fits", "too_close", "does_not_fit"};

typedef struct facts {
    const th_dry_request *asked;
    const th_dry_answer *answer;
    const th_trace *trace;
    th_allocator_kind allocator;
    uint64_t least[TH_ALLOCATOR_COUNT]; /* 0 if unknown */
    json_t *lines;
} facts;

/* The runs themselves outrank a replay, which does not know the allocator's settings. */
static void find_needs(facts *f) {
    const th_dry_answer *answer = f->answer;
    const uint64_t capacity = f->asked->capacity;
    if (answer->verdict == TH_FITS)
        return;
    for (th_allocator_kind kind = 0; kind < TH_ALLOCATOR_COUNT; kind++)
        f->least[kind] = th_dry_least_room(answer->shown, kind);
    uint64_t *own = &f->least[f->allocator];
    const uint64_t held = f->trace->recording.peak_committed_bytes;
    if (answer->shown->end == TH_DRY_COMPLETED && (!*own || *own > held))
        *own = held;
    if (answer->failed && held > capacity)
        *own = th_max(*own, capacity + 1);
}

static void say_search(const facts *f, const json_t *search) {
    const char *name = th_get_text(search, "name"), *bound = th_get_text(search, "bounded_by");
    const int64_t value = th_get_number(search, "value");
    if (json_is_null(json_object_get(search, "value")))
        TH_SAY(f->lines, "No %s in the range fits. This is the answer for the lowest.", name);
    else if (strcmp(bound, "range") == 0)
        TH_SAY(f->lines, "The largest %s that fits is %" PRId64 ", the top of the range.", name,
               value);
    else if (strcmp(bound, "error") == 0)
        TH_SAY(f->lines,
               "The largest %s that runs is %" PRId64 ". With %" PRId64
               " the program fails, but not for lack of GPU memory.",
               name, value, value + 1);
    else
        TH_SAY(f->lines, "The largest %s that fits is %" PRId64 ".", name, value);
}

static void say_verdict(const facts *f) {
    static const char *const openings[] = {"It fits on", "Too close to say for",
                                           "It does not fit on"};
    const th_dry_trial *shown = f->answer->shown;
    const uint64_t capacity = f->asked->capacity, margin = f->answer->margin;
    const uint64_t held = f->trace->recording.peak_committed_bytes;
    const th_message start = th_message_of("%s %s (%s)", openings[f->answer->verdict],
                                           f->asked->card->product_name, TH_SIZE(capacity));
    const th_message beside = th_message_of("a margin of %s for the context%s", TH_SIZE(margin),
                                            shown->ranks > 1 ? " and communication buffers" : "");
    if (f->answer->verdict == TH_FITS)
        TH_SAY(f->lines, "%s: the allocator holds up to %s, which leaves %s beyond %s.", start.text,
               TH_SIZE(held), TH_SIZE(capacity - margin - held), beside.text);
    else if (f->answer->verdict == TH_TOO_CLOSE && shown->growth)
        TH_SAY(f->lines,
               "%s: its memory grows by %s a step, which would fill the card in about %" PRIu64
               " more steps.",
               start.text, TH_SIZE(shown->growth),
               (capacity - th_min(capacity, f->trace->peak_requested_bytes + margin)) /
                   shown->growth);
    else if (f->answer->verdict == TH_TOO_CLOSE && f->trace->oom_count)
        TH_SAY(f->lines,
               "%s: %" PRIu64 " request%s failed and the program went on. That is fine if it "
               "searches for a batch size, and not if it skips batches.",
               start.text, f->trace->oom_count, th_plural(f->trace->oom_count));
    else if (f->answer->verdict == TH_TOO_CLOSE && shown->doubt)
        TH_SAY(f->lines, "%s: %s.", start.text, json_string_value(shown->doubt));
    else if (f->answer->verdict == TH_TOO_CLOSE)
        TH_SAY(f->lines, "%s: it needs about %s, so it fits an empty card but not with %s.",
               start.text, TH_SIZE(f->least[f->allocator]), beside.text);
    else if (f->least[f->allocator] > capacity)
        TH_SAY(f->lines, "%s: it needs %s %s, and %s.", start.text,
               f->answer->failed ? "about" : "at least", TH_SIZE(f->least[f->allocator]),
               beside.text);
    else
        TH_SAY(f->lines, "%s: it ran out of memory.", start.text);
}

static json_t *failure_json(const facts *f) {
    th_report report;
    th_make_report(&f->answer->failed->trace, &report);
    th_failure_find_capacity(&report.failure, report.trace);
    json_t *document = th_report_json(&report, "");
    json_t *oom = json_incref(json_object_get(document, "oom"));
    TH_SAY(f->lines,
           "On that card, a request for %s fails at %s. The figures below are from a "
           "run without the limit.",
           TH_SIZE_AT(oom, "request_bytes"), th_get_text(oom, "site"));
    json_decref(document);
    th_report_release(&report);
    return oom;
}

static void say_remedies(const facts *f) {
    static const char *const changes[] = {
        [TH_ALLOCATOR_TALLYHEAP] = "On tallyheap's allocator (--allocator tallyheap)",
        [TH_ALLOCATOR_EXPANDABLE] = "With PYTORCH_ALLOC_CONF=expandable_segments:True"};
    static const th_allocator_kind order[] = {TH_ALLOCATOR_EXPANDABLE, TH_ALLOCATOR_TALLYHEAP};
    const uint64_t own = f->least[f->allocator], margin = f->answer->margin;
    if (!own || !th_dry_is_clean(f->answer->shown))
        return;
    for (size_t i = 0; i < TH_COUNT(order); i++) {
        uint64_t least = f->least[order[i]];
        if (order[i] != f->allocator && least && least + margin <= f->asked->capacity) {
            TH_SAY(f->lines, "%s it would fit: a replay needs %s.", changes[order[i]],
                   TH_SIZE(least));
            break;
        }
    }
    const th_gpu_card *smallest = NULL;
    for (const th_gpu_card *card = th_gpu_cards; card < th_gpu_cards + th_gpu_card_count; card++)
        if (card->capacity >= own + th_dry_margin(f->asked, card, f->answer->shown) &&
            card->capacity > f->asked->capacity &&
            (!smallest || card->capacity < smallest->capacity))
            smallest = card;
    if (smallest)
        TH_SAY(f->lines, "The smallest card with room for it is --gpu %s (%s).", smallest->name,
               TH_SIZE(smallest->capacity));
}

json_t *th_dry_answer_json(const th_dry_request *asked, const th_dry_answer *answer,
                           th_report *report, const char *title, json_t *search) {
    facts f = {asked, answer, report->trace, th_dry_allocator(asked, answer->shown),
               .lines = json_array()};
    find_needs(&f);
    if (search)
        say_search(&f, search);
    say_verdict(&f);
    json_t *failure = answer->failed ? failure_json(&f) : NULL;
    say_remedies(&f);
    json_array_extend(f.lines, answer->shown->warnings);
    json_t *document = th_report_json(report, title);
    json_array_extend(f.lines, json_object_get(document, "summary"));
    const uint64_t needed = f.least[f.allocator];
    json_t *own = json_pack(
        "{ss ss sI sI ss so sO? sO so? so}", "verdict", verdict_names[answer->verdict], "gpu",
        asked->card->name, "capacity_bytes", (json_int_t)asked->capacity, "margin_bytes",
        (json_int_t)answer->margin, "allocator", th_allocator_name(f.allocator), "needed_bytes",
        th_json_quantity(needed ? (int64_t)needed : TALLY_UNSET), "oom",
        failure ? failure : json_object_get(document, "oom"), "caveats", answer->shown->caveats,
        "maximize", search, "summary", f.lines);
    json_object_update_missing(own, document);
    json_object_set_new(
        own, "description",
        json_sprintf("dry run on %s, with %s", asked->card->name, th_allocator_name(f.allocator)));
    json_decref(failure);
    json_decref(document);
    return own;
}

/* The tables are those of the trace that is shown, which may not have the failure. */
static json_t *without_other_runs(const json_t *document) {
    json_t *copy = json_deep_copy(document);
    if (th_get_number(document, "peak_committed_bytes") > th_get_number(document, "capacity_bytes"))
        json_object_set_new(copy, "oom", json_null());
    return copy;
}

void th_write_dry_text(FILE *out, const json_t *document, size_t rows) {
    const json_t *caveats = json_object_get(document, "caveats");
    json_t *report = without_other_runs(document);
    th_write_report_text(out, report, rows);
    json_decref(report);
    fputs("\nCaveats\n", out);
    for (size_t i = 0; i < json_array_size(caveats); i++) {
        fputs("- ", out);
        th_end_line_with(out, json_string_value(json_array_get(caveats, i)));
    }
}

bool th_write_dry_page(FILE *out, const json_t *document, th_report *report) {
    json_t *shown = without_other_runs(document);
    json_array_extend(json_object_get(shown, "summary"), json_object_get(document, "caveats"));
    bool is_written = th_write_page(out, shown, report, 0);
    json_decref(shown);
    return is_written;
}
