/* The result of `tallyheap check --json`. */
#ifndef TH_CLI_CHECK_JSON_H
#define TH_CLI_CHECK_JSON_H

#include "check/suite.h"

/* False, with a message, if it cannot be written. */
bool th_print_check_json(const th_check_report *report);

#endif
