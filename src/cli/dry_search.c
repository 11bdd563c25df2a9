#include "cli/dry_search.h"

#include "analysis/render/text_parts.h"
#include "cli/arguments.h"
#include "cli/output.h"

#include <inttypes.h>
#include <regex.h>

/* After so many guesses the job is not as the curve has it, and halving is safer. */
enum { MOST_GUESSES = 6 };

typedef struct point {
    double value, room;
} point;

typedef struct search {
    const th_dry_request *asked;
    char **argv;
    const th_dry_range *range;
    char name[64];
    uint64_t room;
    uint64_t fits, fails;
    bool fails_otherwise; /* and not for lack of the card's memory */
    /* The room that some values need: the latest two that fit, and one that does not. */
    point earlier, latest, above;
    uint64_t guesses, stride;
    th_dry_answer best;
    json_t *runs;
} search;

bool th_dry_parse_range(const char *text, char **argv, th_dry_range *range) {
    regex_t form;
    regmatch_t parts[4];
    if (regcomp(&form, "^([A-Za-z0-9_-]{1,63})=([0-9]{1,15})\\.\\.([0-9]{1,15})$", REG_EXTENDED))
        th_run_out_of_memory();
    bool is_range = regexec(&form, text, TH_COUNT(parts), parts, 0) == 0;
    regfree(&form);
    if (is_range) {
        snprintf(range->placeholder, sizeof range->placeholder, "{%.*s}", parts[1].rm_eo, text);
        range->lowest = strtoull(text + parts[2].rm_so, NULL, 10);
        range->highest = strtoull(text + parts[3].rm_so, NULL, 10);
    }
    if (!is_range || range->lowest > range->highest)
        return !th_usage_error("dry-run", "--maximize takes a range such as batch=1..512, not '%s'",
                               text);
    for (; *argv; argv++)
        if (strstr(*argv, range->placeholder))
            return true;
    return !th_usage_error("dry-run", "no argument of the program has %s", range->placeholder);
}

static char *filled_in(const char *word, const char *placeholder, uint64_t value) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        th_run_out_of_memory();
    for (const char *at; (at = strstr(word, placeholder)); word = at + strlen(placeholder))
        fprintf(out, "%.*s%" PRIu64, (int)(at - word), word, value);
    fputs(word, out);
    if (fclose(out) != 0)
        th_run_out_of_memory();
    return text;
}

static char **command_for(const search *s, uint64_t value) {
    size_t count = 0;
    while (s->argv[count])
        count++;
    char **words = (char **)th_zeroed(count + 1, sizeof *words);
    for (size_t i = 0; i < count; i++)
        words[i] = filled_in(s->argv[i], s->range->placeholder, value);
    return words;
}

static void release_command(char **words) {
    for (char **word = words; *word; word++)
        free(*word);
    free((void *)words);
}

static void show_run(search *s, uint64_t value, const th_dry_trial *trial, bool fits) {
    const bool is_whole = trial->end == TH_DRY_COMPLETED;
    const uint64_t peak = trial->trace.peak_requested_bytes;
    json_array_append_new(s->runs,
                          json_pack("{sI sb so}", "value", (json_int_t)value, "fits", fits,
                                    "peak_requested_bytes",
                                    th_json_quantity(is_whole ? (int64_t)peak : TALLY_UNSET)));
    th_message outcome = th_message_of("%s", fits ? "fits" : "does not fit");
    if (trial->reason)
        outcome = th_message_of("%s", json_string_value(trial->reason));
    else if (trial->doubt && !trial->trace.oom_count)
        outcome = th_message_of("%s", json_string_value(trial->doubt));
    else if (is_whole)
        outcome = th_message_of("%s, with a peak of %s", outcome.text, TH_SIZE(peak));
    th_print_error("run %zu, %s=%" PRIu64 ": %s", json_array_size(s->runs), s->name, value,
                   outcome.text);
}

static point point_of(const search *s, uint64_t value, const th_dry_trial *trial) {
    uint64_t room = th_dry_least_room(trial, th_dry_allocator(s->asked, trial));
    return (point){(double)value, (double)(room ? room : trial->trace.peak_requested_bytes)};
}

/* With no limit, a run that is too large still tells by how much. False if it was interrupted. */
static bool try_value(search *s, uint64_t value, uint64_t room) {
    char **command = command_for(s, value);
    th_dry_trial *trial = th_dry_run_trial(s->asked, command, room, TH_DRY_HIDDEN);
    release_command(command);
    const bool is_clean = th_dry_is_clean(trial), goes_on = trial->end != TH_DRY_INTERRUPTED;
    const bool fits = is_clean && trial->trace.recording.peak_committed_bytes <= s->room;
    if (is_clean && !fits && room > s->room && trial->trace.peak_requested_bytes <= s->room) {
        s->above = point_of(s, value, trial);
        th_dry_release(trial);
        return try_value(s, value, s->room);
    }
    if (goes_on)
        show_run(s, value, trial, fits);
    if (fits) {
        s->fits = value;
        /* The lowest value often peaks elsewhere in the step, as in the optimizer. */
        s->earlier = s->latest.value > (double)s->range->lowest ? s->latest : (point){0};
        s->latest = point_of(s, value, trial);
    } else {
        s->fails = value;
        s->fails_otherwise =
            (trial->end == TH_DRY_FAILED || trial->doubt) && !trial->trace.oom_count;
        s->above = is_clean ? point_of(s, value, trial) : s->above;
    }
    th_dry_release(fits || !goes_on ? s->best.shown : trial);
    s->best.shown = fits || !goes_on ? trial : s->best.shown;
    s->best.verdict = goes_on ? TH_FITS : TH_NO_VERDICT;
    return goes_on;
}

/* A line or a parabola: memory grows so with a batch and with a sequence's length. */
static double predict(const search *s, double value) {
    const point a = s->earlier, b = s->latest, c = s->above;
    const double slope = (c.room - b.room) / (c.value - b.value);
    const double bend =
        a.room > 0 ? (slope - (b.room - a.room) / (b.value - a.value)) / (c.value - a.value) : 0;
    return b.room + (value - b.value) * (slope + bend * (value - c.value));
}

static uint64_t next_value(search *s) {
    const uint64_t middle = s->fits + (s->fails - s->fits) / 2;
    if (s->above.room <= s->latest.room || ++s->guesses > MOST_GUESSES)
        return middle;
    uint64_t low = s->fits, high = s->fails + 1;
    while (high - low > 1) {
        uint64_t between = low + (high - low) / 2;
        *(predict(s, (double)between) <= (double)s->room ? &low : &high) = between;
    }
    if (low > s->fits && low < s->fails)
        return low;
    /* The curve points at a value that was tried, so step away from it, further each time. */
    s->stride = s->stride ? 2 * s->stride : 1;
    return low == s->fits ? th_min(s->fits + s->stride, middle)
                          : s->fails - th_min(s->stride, s->fails - middle);
}

static void narrow(search *s) {
    s->latest = point_of(s, s->fits, s->best.shown);
    bool goes_on =
        s->fits == s->range->highest || try_value(s, s->range->highest, TH_DRY_UNLIMITED);
    while (goes_on && s->fails - s->fits > 1)
        goes_on = try_value(s, next_value(s), s->room);
}

th_dry_answer th_dry_maximize(const th_dry_request *asked, char **argv, const th_dry_range *range,
                              json_t **found) {
    search s = {asked,
                argv,
                range,
                .fits = range->lowest,
                .fails = range->highest + 1,
                .runs = json_array()};
    snprintf(s.name, sizeof s.name, "%.*s", (int)strlen(range->placeholder) - 2,
             range->placeholder + 1);
    th_print_error("searching %s from %" PRIu64 " to %" PRIu64 "; the program's output is hidden",
                   s.name, range->lowest, range->highest);
    char **command = command_for(&s, range->lowest);
    s.best = th_dry_judge(asked, command, TH_DRY_HIDDEN);
    release_command(command);
    const bool has_value = s.best.verdict == TH_FITS;
    if (s.best.verdict != TH_NO_VERDICT)
        show_run(&s, range->lowest, s.best.shown, has_value);
    if (has_value) {
        s.room = asked->capacity - s.best.margin;
        narrow(&s);
    }
    const char *bound = s.fails > range->highest ? "range" : s.fails_otherwise ? "error" : "memory";
    *found = json_pack("{ss so ss so}", "name", s.name, "value",
                       th_json_quantity(has_value ? (int64_t)s.fits : TALLY_UNSET), "bounded_by",
                       has_value ? bound : "memory", "runs", s.runs);
    return s.best;
}
