/* Questions to drivers and frameworks. Each is asked in a child, since either may crash or hang.
 *
 * A finding is a JSON object with the keys of `tallyheap doctor --json`, and "section". */
#ifndef TH_CLI_PROBE_H
#define TH_CLI_PROBE_H

#include "analysis/support/text.h"

#include <jansson.h>

/* Runs in the child, and writes one finding a line. */
typedef void (*th_probe)(const void *argument, int descriptor);

/* Appends the probe's findings. False, with the reason, if it did not end well. */
bool th_probe_run(th_probe probe, const void *argument, uint64_t timeout_seconds, json_t *findings,
                  th_message *reason);

/* `detail` and `advice` may be NULL. */
json_t *th_finding(const char *section, const char *name, const char *state, const char *detail,
                   const char *advice);

typedef struct th_known_driver {
    const char *kind;
    const char *advice; /* for when it is missing */
} th_known_driver;

/* The argument is a th_known_driver. */
void th_probe_driver(const void *argument, int descriptor);

typedef struct th_python_question {
    const char *python, *script, *topic;
} th_python_question;

/* The argument is a th_python_question. */
void th_probe_python(const void *argument, int descriptor);

#endif
