#include "analysis/page/page.h"

#include "analysis/page/charts.h"
#include "analysis/render/json_parts.h"

/* The build makes these from the files beside this one, and from dygraphs if it finds it. */
extern const unsigned char th_page_style[], th_page_body[], th_page_script[], th_page_library[];

enum { MAX_TABLE_ROWS = 400, MAX_ROWS_WITH_FRAMES = 30, MAX_FRAMES = 12 };

/* Cuts every list of sites, and the stacks in them, down to what a page can hold. */
/* NOLINTNEXTLINE(misc-no-recursion): the documents are a few levels deep. */
static void shorten(json_t *json) {
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        size_t most = strcmp(key, "frames") == 0 ? MAX_FRAMES : MAX_TABLE_ROWS;
        while (json_array_size(value) > most)
            json_array_remove(value, json_array_size(value) - 1);
        for (size_t i = 0; i < json_array_size(value); i++) {
            json_t *row = json_array_get(value, i);
            if (i >= MAX_ROWS_WITH_FRAMES) {
                json_object_del(row, "frames");
                json_object_del(row, "parts");
            }
            shorten(row);
        }
        shorten(value);
    }
}

static json_t *pick(const json_t *object, const char *const *keys) {
    json_t *picked = json_object();
    for (; *keys; keys++)
        json_object_set_new(picked, *keys, json_deep_copy(json_object_get(object, *keys)));
    shorten(picked);
    return picked;
}

static json_t *ranks_json(const json_t *document) {
    const json_t *files = json_object_get(document, "files");
    if (!files)
        return json_null();
    json_t *ranks = pick(document, (const char *[]){"summary", "odd_one", NULL}),
           *rows = json_array();
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        json_t *row =
            pick(file, (const char *[]){"file", "rank", "peak_requested_bytes",
                                        "peak_committed_bytes", "steps", "leak_verdict", NULL});
        json_object_set_new(row, "failures",
                            json_integer(th_get_number(json_object_get(file, "oom"), "count")));
        json_array_append_new(rows, row);
    }
    json_object_set_new(ranks, "files", rows);
    return ranks;
}

/* No name can end the script element that holds it, since JSON allows this escape in any string. */
static int write_without_tags(const char *text, size_t size, void *out) {
    for (size_t i = 0; i < size; i++)
        if ((text[i] == '<' ? fputs("\\u003c", out) : putc_unlocked(text[i], out)) == EOF)
            return -1;
    return 0;
}

bool th_write_page(FILE *out, const json_t *document, th_report *shown, size_t index) {
    const json_t *files = json_object_get(document, "files");
    json_t *report = json_deep_copy(files ? json_array_get(files, index) : document);
    shorten(report);
    json_t *data = json_pack("{so so so}", "report", report, "ranks", ranks_json(document),
                             "charts", th_charts_json(shown));
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
            "<title>tallyheap report</title>\n<style>\n%s</style>\n%s"
            "<script id=\"data\" type=\"application/json\">",
            th_page_style, th_page_body);
    bool is_written = data && json_dump_callback(data, write_without_tags, out, JSON_COMPACT) == 0;
    fprintf(out, "</script>\n<script>\n%s\n</script>\n<script>\n%s</script>\n</html>\n",
            th_page_library, th_page_script);
    json_decref(data);
    return is_written;
}
