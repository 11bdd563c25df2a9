/* What the commands that read traces share. */
#ifndef TH_CLI_INPUTS_H
#define TH_CLI_INPUTS_H

#include "analysis/model/trace.h"
#include "cli/arguments.h"

#include <jansson.h>
#include <stdio.h>

#define TH_HELP_ON_FILES                                                                           \
    "FILE is a tallyheap trace, a PyTorch memory snapshot, a torch.profiler trace, a\n"            \
    "CSV from torch_npu's profiler or msMemScope, or a CSV of lifetimes. It may be\n"              \
    "gzipped, and - is standard input."

enum { TH_DEFAULT_ROWS = 10 };

th_flag th_device_flag(const char **device);
th_flag th_json_flag(bool *json);
th_flag th_top_flag(uint64_t *rows);

void th_print_warnings(const char *path, const th_trace *trace);
/* Reads the file to find out, and prints no error. */
bool th_holds_trace(const char *path);
/* Whether --html may write `path`. Prints the reason for returning false. */
bool th_check_page(const char *path, char *const *inputs);
/* Prints the warnings and what the format cannot show, or the reason for returning false. */
bool th_open_input(const char *path, const char *device, th_trace *trace);

typedef void th_text_writer(FILE *out, const json_t *document, size_t rows);
/* Prints `document` as JSON or through `write`, and releases it. False as for th_print_json. */
bool th_print_answer(json_t *document, bool as_json, th_text_writer *write, size_t rows);

#endif
