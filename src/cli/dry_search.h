/* --maximize: the largest value of one argument with which the program fits. */
#ifndef TH_CLI_DRY_SEARCH_H
#define TH_CLI_DRY_SEARCH_H

#include "cli/dry_verdict.h"

typedef struct th_dry_range {
    char placeholder[66]; /* "{batch}" */
    uint64_t lowest, highest;
} th_dry_range;

/* Reads "batch=1..512". False, after a message, also if no argument has the placeholder. */
bool th_dry_parse_range(const char *text, char **argv, th_dry_range *range);
/* The answer for the largest value that fits, or for the lowest if none does. `found` gets the JSON
 * of the search. */
th_dry_answer th_dry_maximize(const th_dry_request *asked, char **argv, const th_dry_range *range,
                              json_t **found);

#endif
