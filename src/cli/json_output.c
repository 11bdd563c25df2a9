#include "cli/json_output.h"

#include "cli/output.h"

bool th_print_json(json_t *document) {
    bool written = document && json_dumpf(document, stdout, JSON_INDENT(2)) == 0;
    json_decref(document);
    if (written)
        putchar('\n');
    else
        th_print_error("cannot write the result as JSON");
    return written;
}
