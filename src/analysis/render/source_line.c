#include "analysis/render/source_line.h"

#include <stdio.h>
#include <sys/stat.h>

enum { LONGEST_SHOWN = 200, LARGEST_SOURCE = 1 << 24 };

/* The path comes from the trace, which must not get a key or a password quoted in a report. */
static bool is_source(const char *file) {
    static const char *const suffixes[] = {".py", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".jl"};
    const char *suffix = strrchr(file, '.');
    for (size_t i = 0; suffix && i < TH_COUNT(suffixes); i++)
        if (strcmp(suffix, suffixes[i]) == 0)
            return true;
    return false;
}

json_t *th_source_line(const char *file, int64_t line, const char *trace_path) {
    struct stat source, trace;
    if (line <= 0 || !is_source(file) || stat(file, &source) || !S_ISREG(source.st_mode) ||
        source.st_size > LARGEST_SOURCE || stat(trace_path, &trace) || !S_ISREG(trace.st_mode) ||
        source.st_mtime > trace.st_mtime)
        return json_null();
    FILE *in = fopen(file, "re");
    if (!in)
        return json_null();
    char *text = NULL, shown[LONGEST_SHOWN + 1] = "";
    size_t capacity = 0;
    ssize_t length = 0;
    while (line-- > 0 && length >= 0)
        length = getline(&text, &capacity, in);
    if (length > 0)
        th_copy_as_utf8(th_slice_trim((th_slice){text, (size_t)length}), shown, sizeof shown);
    free(text);
    fclose(in);
    return *shown ? json_string(shown) : json_null();
}
