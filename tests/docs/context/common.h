/* What the C examples of every page may use. */
#ifndef TESTS_DOCS_COMMON_H
#define TESTS_DOCS_COMMON_H

#include <tallyheap/tallyheap.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A function that only the fragments call. */
#define EXAMPLE_HELPER static __attribute__((unused))

/* The page's fragments, in order. */
void run_examples(void);
/* Defined by the page's context: prepares what the fragments need, and runs them. */
void run_page(void);

static inline tally_status checked(tally_status status, const char *call) {
    if (status != TALLY_OK) {
        fprintf(stderr, "%s: %s\n", call, tally_last_error());
        exit(1);
    }
    return status;
}

#endif
