/* The message that goes with a failed call. */
#ifndef TH_BASE_STATUS_H
#define TH_BASE_STATUS_H

#include "base/compiler.h"

#include <tallyheap/tallyheap.h>

enum { TH_MESSAGE_SIZE = 512 };

/* Replaces this thread's message. The arguments may include tally_last_error(). */
TH_COLD TH_PRINTF(1) void th_set_message(const char *format, ...);
void th_clear_message(void);

/* These two keep this thread's message across calls whose failures must not replace it. */
typedef struct th_error_text {
    char text[TH_MESSAGE_SIZE];
} th_error_text;
th_error_text th_save_message(void);
void th_restore_message(const th_error_text *saved);
/* A line on standard error, for a fault in something that the user switched on, which no call
 * could return. */
TH_COLD TH_PRINTF(1) void th_warn(const char *format, ...);

/* A macro, so that compilers and analysers see which status comes back. */
#define th_fail(status, ...) (th_set_message(__VA_ARGS__), (tally_status)(status))

#define th_fail_null(name) th_fail(TALLY_ERROR_INVALID_ARGUMENT, "`%s` is NULL", name)
#define th_fail_host_memory()                                                                      \
    th_fail(TALLY_ERROR_HOST_MEMORY, "no host memory is left for tallyheap's own records")

/* Returns from the calling function if `call` fails. */
#define TH_TRY(call)                                                                               \
    do {                                                                                           \
        const tally_status tried_status = (call);                                                  \
        if (TH_UNLIKELY(tried_status != TALLY_OK))                                                 \
            return tried_status;                                                                   \
    } while (0)

#endif
