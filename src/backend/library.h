/* Loading a vendor's shared library at run time, so that one build runs with or without it. */
#ifndef TH_BACKEND_LIBRARY_H
#define TH_BACKEND_LIBRARY_H

#include "base/lock.h"
#include "base/status.h"

#include <sys/types.h>

typedef enum th_need { TH_OPTIONAL, TH_REQUIRED } th_need;

typedef struct th_symbol {
    const char *name;
    void *slot; /* the address of a function pointer, left NULL if an optional symbol is absent */
    th_need need;
} th_symbol;

typedef struct th_library {
    const char *const *names; /* best first, up to a NULL */
    const th_symbol *symbols; /* up to a NULL name */
    th_lock lock;
    pid_t process; /* that loaded it, or 0 */
} th_library;

/* Fills the slots, once. A copy that the process has loaded already is preferred, since handles
 * mean nothing to a second one. Fails with TALLY_ERROR_UNKNOWN_DEVICE if no library loads, and with
 * TALLY_ERROR_UNSUPPORTED if a required symbol is absent; the next call then tries again. A child
 * that was forked after the loading is refused. */
tally_status th_library_load(th_library *library);

#endif
