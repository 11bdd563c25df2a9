#include "analysis/render/source_line.h"

#include <limits.h>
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

/* The folder in which a report is run says nothing about a relative path. */
static FILE *open_source(const char *file, const char *trace_path) {
    const char *slash = strrchr(trace_path, '/');
    int folder = *file != '/' && slash ? (int)(slash + 1 - trace_path) : 0;
    char path[PATH_MAX];
    struct stat source, trace;
    if (!is_source(file) ||
        snprintf(path, sizeof path, "%.*s%s", folder, trace_path, file) >= (int)sizeof path ||
        stat(path, &source) || !S_ISREG(source.st_mode) || !source.st_size ||
        source.st_size > LARGEST_SOURCE || stat(trace_path, &trace) || !S_ISREG(trace.st_mode) ||
        source.st_mtime > trace.st_mtime)
        return NULL;
    return fopen(path, "re");
}

static bool defines(const char *line, const char *function) {
    const char *keyword = strstr(line, "def "), *dot = strrchr(function, '.');
    th_slice rest = th_slice_trim(th_slice_of(keyword ? keyword + strlen("def") : ""));
    return th_slice_skip(&rest, th_slice_of(dot ? dot + 1 : function)) && rest.size &&
           strchr(" ([", rest.data[0]);
}

/* A trace that was copied from elsewhere is newer than any file, so for Python the function must
 * also be defined above the line. */
json_t *th_source_line(const json_t *frame, const char *trace_path) {
    const char *file = th_get_text(frame, "file"), *function = th_get_text(frame, "function");
    int64_t line = th_get_number(frame, "line");
    FILE *in = line > 0 ? open_source(file, trace_path) : NULL;
    if (!in)
        return json_null();
    bool has_function = strcmp(strrchr(file, '.'), ".py") != 0 || strchr(function, '<');
    char *text = NULL, shown[LONGEST_SHOWN + 1] = "";
    size_t capacity = 0;
    ssize_t length = 0;
    while (line-- > 0 && (length = getline(&text, &capacity, in)) > 0)
        has_function |= defines(text, function);
    if (length > 0 && has_function)
        th_copy_as_utf8(th_slice_trim((th_slice){text, (size_t)length}), shown, sizeof shown);
    free(text);
    fclose(in);
    return *shown ? json_string(shown) : json_null();
}
