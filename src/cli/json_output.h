/* Results as JSON. Apart from output.h, which also serves a build without Jansson. */
#ifndef TH_CLI_JSON_OUTPUT_H
#define TH_CLI_JSON_OUTPUT_H

#include "base/compiler.h"

#include <jansson.h>

/* Prints and releases `document`. False, with a message, if it is NULL or cannot be written. */
bool th_print_json(json_t *document);

#endif
