/* One reading of the board, which ps, top and metrics each show in their own way. */
#ifndef TH_CLI_PROCESS_LIST_H
#define TH_CLI_PROCESS_LIST_H

#include "analysis/render/json_parts.h"

#include <jansson.h>
#include <stdio.h>

/* The document that `ps --json` prints. NULL, with a message, on failure. */
json_t *th_list_processes(void);
/* Command lines are cut to `columns`, which may be SIZE_MAX. */
void th_write_process_table(FILE *out, const json_t *listing, size_t columns);
/* The width of the terminal at standard output, or SIZE_MAX. */
size_t th_terminal_columns(void);
/* Counts bytes as columns, which errs on the short side, and cuts between characters. */
int th_length_that_fits(const char *line, size_t length, size_t columns);

typedef struct th_plain_text {
    char text[2560];
} th_plain_text;

/* A name from the process list with each control character written as \xNN, so that a terminal
 * shows it and does not obey it. The text lasts to the end of the calling expression. */
th_plain_text th_plain_text_at(const json_t *object, const char *key);
#define TH_PLAIN(object, key) (th_plain_text_at(object, key).text)

#endif
