#include "analysis/read/log.h"

#include "analysis/read/oom_message.h"

typedef struct reader {
    const char *path;
    th_log found;
    uint64_t line;
} reader;

static bool has_figures(const th_oom_message *message) {
    return message->figures[TH_FIGURE_REQUEST] != TALLY_UNSET;
}

static bool adds_to(int64_t value, int64_t known) {
    return value != TALLY_UNSET && value != known;
}

/* True if `message` adds nothing to `known`. One message is found at each of its openings, and
 * launchers print it again, perhaps cut short. */
static bool repeats(const th_oom_message *message, const th_oom_message *known) {
    for (size_t i = 0; i < TH_FIGURE_COUNT; i++)
        if (adds_to(message->figures[i], known->figures[i]))
            return false;
    return !adds_to(message->rank, known->rank) && !adds_to(message->device, known->device);
}

/* A program may catch a failure and go on, so a later message replaces its rank's earlier one.
 * Messages without figures are mostly echoes of those with. */
static void keep(reader *r, th_oom_message message) {
    th_log *found = &r->found;
    if (found->count && has_figures(&message) != has_figures(found->items)) {
        if (!has_figures(&message))
            return;
        found->count = 0;
    }
    size_t same = found->count;
    for (size_t i = 0; i < found->count; i++) {
        const th_oom_message *known = &found->items[i];
        if (repeats(&message, known))
            return;
        if (known->rank == message.rank && strcmp(known->device_name, message.device_name) == 0)
            same = i;
    }
    if (same < found->count) {
        message.count += found->items[same].count - repeats(&found->items[same], &message);
        memmove(&found->items[same], &found->items[same + 1],
                (--found->count - same) * sizeof message);
    }
    TH_APPEND(*found, message);
}

static void count_lines(reader *r, const char *from, const char *to) {
    for (; (from = memchr(from, '\n', (size_t)(to - from))); from++)
        r->line++;
}

static size_t find(th_slice text, size_t from, const char *words) {
    th_slice rest = th_slice_after(text, from);
    return th_slice_skip_past(&rest, th_slice_of(words)) ? text.size - rest.size - strlen(words)
                                                         : text.size;
}

/* Reads the messages that start within [from, to). */
static void scan(reader *r, th_slice text, size_t from, size_t to) {
    size_t next[TH_OOM_OPENINGS];
    for (size_t i = 0; i < TH_OOM_OPENINGS; i++)
        next[i] = find(text, from, th_oom_openings[i]);
    for (;;) {
        size_t first = 0;
        for (size_t i = 1; i < TH_OOM_OPENINGS; i++)
            first = next[i] < next[first] ? i : first;
        size_t at = th_min(next[first], to);
        count_lines(r, text.data + from, text.data + at);
        if (at == to)
            return;
        th_squeezed squeezed;
        th_oom_message message;
        th_squeeze(text, at, &squeezed);
        if (th_read_oom_message(&squeezed, &message)) {
            message.path = r->path;
            message.line = r->line;
            keep(r, message);
        }
        from = at;
        next[first] = find(text, at + 1, th_oom_openings[first]);
    }
}

bool th_read_log(th_input *input, const char *path, th_log *log, th_message *error) {
    reader r = {.path = path, .line = 1};
    bool done = true;
    for (size_t from = 0; done; from = TH_LEAD_SPAN) {
        th_slice text = th_content_slice(th_input_content(input));
        size_t to = text.size - (th_input_has_ended(input) ? 0 : TH_MESSAGE_SPAN);
        scan(&r, text, from, to);
        if (to == text.size)
            break;
        done = th_input_advance(input, to - TH_LEAD_SPAN, error);
    }
    for (size_t i = 0; done && i < r.found.count; i++)
        TH_APPEND(*log, r.found.items[i]);
    free(r.found.items);
    return done;
}
