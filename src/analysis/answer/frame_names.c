#include "analysis/answer/frame_names.h"

#include <inttypes.h>

enum { LONGEST_NAME = 200 };

bool th_is_python_file(const char *file) {
    const char *suffix = strrchr(file, '.');
    return file[0] == '<' || (suffix && (!strcmp(suffix, ".py") || !strcmp(suffix, ".ipynb")));
}

th_message th_plain_path(const char *path) {
    th_message plain;
    size_t length = strlen(path);
    path += length - th_min(length, sizeof plain.text - 1);
    while ((*path & 0xc0) == 0x80) /* in the middle of a character */
        path++;
    plain = th_message_of("%s", path);
    for (char *slash = plain.text; (slash = strchr(slash, '\\'));)
        *slash = '/';
    return plain;
}

const char *th_installed_path(const char *file) {
    const char *packages = strstr(file, "site-packages/");
    packages = packages ? packages : strstr(file, "dist-packages/");
    return packages ? strchr(packages, '/') + 1 : NULL;
}

const char *th_backward_node(const char *function) {
    th_slice name = th_slice_of(function);
    return th_slice_skip(&name, TH_SLICE("torch::autograd::generated::")) &&
                   !th_text_starts(name.data, "details::")
               ? name.data
               : NULL;
}

th_message th_short_path(const char *path) {
    th_message plain = th_plain_path(path);
    const char *file = plain.text;
    const char *installed = th_installed_path(file), *slash = strrchr(file, '/');
    if (installed || !slash)
        return th_message_of("%s", installed ? installed : file);
    if (strcmp(slash, "/__init__.py") == 0)
        slash = memrchr(file, '/', (size_t)(slash - file));
    return th_message_of("%s", slash ? slash + 1 : file);
}

/* C++ parameters say little, and can run to thousands of characters. */
static int length_of_name(const char *function) {
    const char *open = strchr(function, '(');
    while (open && th_text_starts(open, "(anonymous namespace)"))
        open = strchr(open + 1, '(');
    return (int)th_min(open && open > function && strstr(function, "::") ? (size_t)(open - function)
                                                                         : strlen(function),
                       LONGEST_NAME);
}

th_message th_frame_label(const th_trace_names *names, uint32_t number) {
    th_trace_frame frame = names->frames.items[number];
    th_message path = th_short_path(th_names_text(names, frame.file));
    const char *file = path.text;
    const char *function = th_names_text(names, frame.function);
    const char *node = th_backward_node(function);
    if (node)
        return th_message_of("%.*s (backward pass)",
                             (int)th_min(strcspn(node, "_:("), LONGEST_NAME), node);
    int length = length_of_name(function);
    if (frame.line)
        return th_message_of("%.200s:%" PRIu32 "%s%.*s", file, frame.line, length ? " in " : "",
                             length, function);
    if (!*file || strcmp(file, "??") == 0)
        return length ? th_message_of("%.*s", length, function) : th_message_of("(unnamed frame)");
    return th_message_of("%.200s%s%.*s", file, length ? ": " : "", length, function);
}
