#include "cli/left_out.h"

#include "cli/commands.h"
#include "cli/output.h"

static const struct {
    bool is_there;
    const char *name, *package, *purpose;
} libraries[] = {
    {TH_HAS_JANSSON, "Jansson 2.11", "libjansson-dev",
     "every command but run and check, and --json"},
    {TH_HAS_ZLIB, "zlib", "zlib1g-dev", "every command but run and check, and --json"},
    {TH_HAS_LIBDW, "libdw", "libdw-dev", "source lines of native frames"},
    {TH_HAS_DYGRAPHS, "dygraphs 2.2", "libjs-dygraphs", "zooming in the HTML page's timeline"},
};

void th_print_missing_libraries(FILE *out) {
    size_t missing = 0;
    for (size_t i = 0; i < TH_COUNT(libraries); i++) {
        if (libraries[i].is_there)
            continue;
        if (missing++ == 0)
            fputs("\nThis program was built without:\n", out);
        fprintf(out, "  - %s (Debian: %s), for %s\n", libraries[i].name, libraries[i].package,
                libraries[i].purpose);
    }
    if (missing > 0)
        fputs("The library and the adapters need none of these. To get the rest, either:\n"
              "  - install them, naming their prefix in CMAKE_PREFIX_PATH if it is your own, and\n"
              "    build again, as with: pip install --force-reinstall --no-cache-dir .\n"
              "  - or run 'make wheel' on a Debian machine. That wheel needs no system package.\n",
              out);
}

int th_refuse_left_out(const char *feature) {
    th_print_error("'%s' was left out of this build.", feature);
    th_print_missing_libraries(stderr);
    return TH_EXIT_BAD_INPUT;
}
