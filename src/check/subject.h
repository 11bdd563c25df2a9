/* The backend under test, as one rule's process sees it. */
#ifndef TH_CHECK_SUBJECT_H
#define TH_CHECK_SUBJECT_H

#include "check/rule.h"

typedef struct th_subject {
    tally_backend table;  /* watched, and with its defaults filled in */
    tally_device device;  /* opened on that table */
    const char *identity; /* as the backend gave it */
    unsigned abilities;
    uint64_t page; /* the unit of the sizes that the allocator passes */
} th_subject;

extern th_subject th_tested;

void th_subject_open(const char *name);
void th_subject_close(void);

/* Words the first of these missing abilities. NULL for none. */
const char *th_why_unable(unsigned missing);

static inline bool th_can(unsigned abilities) {
    return (th_tested.abilities & abilities) == abilities;
}

static inline bool th_has_handles(void) {
    return (th_tested.table.flags & TALLY_BACKEND_HANDLES) != 0;
}

/* Whether what `allocate` gives, plus an offset, names a byte. */
static inline bool th_has_places(void) {
    return !th_has_handles() || (th_tested.table.flags & TALLY_BACKEND_HANDLE_OFFSETS) != 0;
}

/* Fails the rule unless `status` is TALLY_OK. */
void th_require_ok(const char *call, tally_status status);

#define TH_ATTEMPT(callback, ...) th_tested.table.callback(th_tested.table.context, __VA_ARGS__)
#define TH_CALL(callback, ...) th_require_ok(#callback, TH_ATTEMPT(callback, __VA_ARGS__))
#define TH_API(function, ...) th_require_ok(#function, function(__VA_ARGS__))

#endif
