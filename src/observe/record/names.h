/* Numbers the strings and stacks of a recording. */
#ifndef TH_OBSERVE_RECORD_NAMES_H
#define TH_OBSERVE_RECORD_NAMES_H

#include "base/lookup.h"
#include "observe/record/chunks.h"

#include <tallyheap/events.h>

typedef struct th_name {
    th_entry entry;
    uint64_t id;
    size_t size;
    char bytes[]; /* and then a NUL */
} th_name;

typedef struct th_name_table {
    th_lookup lookup;
    TH_ARRAY(th_name *) all; /* in order of arrival */
    size_t defined;          /* how many of them the file knows */
} th_name_table;

/* A deeper stack loses its outermost frames. */
enum { TH_MAX_FRAMES = 128 };

/* Zero is empty. */
typedef struct th_names {
    th_name_table strings, stacks, returns;
    /* At each depth the latest stack. The next one is likely to share all but its innermost. */
    uint64_t latest[TH_MAX_FRAMES];
    size_t bytes;
} th_names;

/* A frame of native code has an offset, and no line. */
typedef struct th_frame {
    tally_frame source;
    uint64_t offset;
} th_frame;

/* A new name gets the id 0, which means none, once the names have used up their share of memory. */
uint64_t th_names_string(th_names *names, const char *text);
/* The innermost frame comes first, of at most TH_MAX_FRAMES. */
uint64_t th_names_stack(th_names *names, const th_frame *frames, size_t count);

/* A cache of native stacks, by their return addresses. */
uint64_t th_names_recall(const th_names *names, void *const *returns, size_t count);
void th_names_remember(th_names *names, void *const *returns, size_t count, uint64_t stack);

static inline bool th_names_are_defined(const th_names *names) {
    return names->strings.defined == names->strings.all.count &&
           names->stacks.defined == names->stacks.all.count;
}

/* Writes the definitions that the file lacks. */
bool th_names_define(th_names *names, th_chunks *chunks);
void th_names_destroy(th_names *names);

#endif
