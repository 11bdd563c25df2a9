#include "analysis/read/log_text.h"

#include <tallyheap/tallyheap.h>

#include <ctype.h>
#include <stdlib.h>

/* Colours and cursor moves, also as JSON, Python and web pages spell the escape character. */
static bool skip_escape_sequence(th_slice *text) {
    static const char *const starts[] = {"\033[",  "\\u001b[", "\\u001B[",      "\\x1b[",
                                         "\\033[", "^[[",      "\xe2\x90\x9b[", "\xef\xbf\xbd["};
    for (size_t i = 0; i < TH_COUNT(starts); i++) {
        if (text->data[0] != starts[i][0] || !th_slice_skip(text, th_slice_of(starts[i])))
            continue;
        while (text->size && text->data[0] >= '0' && text->data[0] <= '?')
            *text = th_slice_after(*text, 1);
        *text = th_slice_after(*text, th_min(text->size, 1));
        return true;
    }
    return false;
}

/* The markup with which a saved page colours words and numbers. */
static bool skip_span_tag(th_slice *text) {
    th_slice rest = *text;
    if (!th_slice_skip(&rest, TH_SLICE("<span ")) && !th_slice_skip(&rest, TH_SLICE("</span")))
        return false;
    const char *end = memchr(rest.data, '>', th_min(rest.size, TH_LEAD_SPAN));
    if (end)
        *text = th_slice_after(rest, (size_t)(end + 1 - rest.data));
    return end != NULL;
}

/* A line feed within a JSON string ends a line too. */
static bool skip_line_end(th_slice *text) {
    return th_slice_skip(text, TH_SLICE("\r\n")) || th_slice_skip(text, TH_SLICE("\n")) ||
           th_slice_skip(text, TH_SLICE("\r")) || th_slice_skip(text, TH_SLICE("\\n"));
}

/* Takes a line, and copies its printable ASCII as far as that fits. */
static void take_clean_line(th_slice *text, char *line, size_t capacity) {
    size_t length = 0;
    while (text->size && !skip_line_end(text)) {
        if (skip_escape_sequence(text) || skip_span_tag(text) ||
            th_slice_skip(text, TH_SLICE("\\r")))
            continue;
        char c = text->data[0];
        *text = th_slice_after(*text, 1);
        if (((c >= ' ' && c <= '~') || c == '\t') && length + 1 < capacity)
            line[length++] = (char)(c == '\t' ? ' ' : tolower(c));
    }
    line[length] = '\0';
}

static const char *after_digits(const char *text) {
    return text + strspn(text, "0123456789");
}

/* Loggers begin each line with the same prefix, apart from its times and counters. This steps over
 * the part of `line` that it shares so with `lead`. */
static const char *skip_shared_prefix(const char *line, const char *lead) {
    const char *rest = line;
    while (*line && *lead) {
        if (isdigit((unsigned char)*line) && isdigit((unsigned char)*lead)) {
            line = after_digits(line);
            lead = after_digits(lead);
        } else if (*line++ != *lead++) {
            break;
        } else if (strchr(" :]|>", line[-1])) {
            rest = line;
        }
    }
    return rest;
}

/* The rank in the label that torch.distributed, torchrun, Open MPI, vLLM or srun puts on a line.
 * What follows the number tells a label from a shape, or from the rank of a LoRA. */
static int64_t rank_of(const char *line) {
    static const struct {
        const char *before, *after;
    } labels[] = {{"[rank", "]"},   {"[rank", ","}, {"[rank", " "},    {"[default", "]"},
                  {"[1,", "]<std"}, {"(rank", ")"}, {"rank=", " pid"}, {" rank=", "]"}};
    for (size_t i = 0; i < TH_COUNT(labels); i++) {
        const char *label = strstr(line, labels[i].before);
        if (!label)
            continue;
        label += strlen(labels[i].before);
        label += strspn(label, " :=");
        const char *end = after_digits(label);
        if (end > label && end - label < 9 && th_text_starts(end, labels[i].after))
            return strtoll(label, NULL, 10);
    }
    line += strspn(line, " ");
    const char *end = after_digits(line);
    return end > line && end - line < 6 && end[0] == ':' && end[1] == ' ' ? strtoll(line, NULL, 10)
                                                                          : TALLY_UNSET;
}

/* Drops spaces, and also the characters that boxes, quotations and lists of strings add. */
static size_t append_squeezed(char *text, size_t length, size_t capacity, const char *line) {
    for (; *line && length + 1 < capacity; line++)
        if (!strchr(" |>*`\\", *line))
            text[length++] = *line;
    text[length] = '\0';
    return length;
}

void th_squeeze(th_slice log, size_t offset, th_squeezed *squeezed) {
    char lead[sizeof squeezed->lead] = "", line[sizeof squeezed->text];
    size_t reach = th_min(offset, TH_LEAD_SPAN);
    for (th_slice before = {log.data + offset - reach, reach}; before.size;)
        take_clean_line(&before, lead, sizeof lead);
    if (offset && strchr("\r\n", log.data[offset - 1]))
        lead[0] = '\0';
    append_squeezed(squeezed->lead, 0, sizeof squeezed->lead, lead);
    squeezed->rank = rank_of(lead);

    th_slice rest = {log.data + offset, th_min(log.size - offset, TH_MESSAGE_SPAN)};
    take_clean_line(&rest, line, sizeof line);
    size_t length = append_squeezed(squeezed->text, 0, sizeof squeezed->text, line);
    while (rest.size && length + 1 < sizeof squeezed->text) {
        take_clean_line(&rest, line, sizeof line);
        int64_t rank = rank_of(line);
        if (rank == TALLY_UNSET || rank == squeezed->rank)
            length = append_squeezed(squeezed->text, length, sizeof squeezed->text,
                                     skip_shared_prefix(line, lead));
    }
}
