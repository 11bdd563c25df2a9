/* Writes a pickle of protocol 2. Words, frames and stacks are written once and then referred to. */
#ifndef TH_ANALYSIS_PICKLER_H
#define TH_ANALYSIS_PICKLER_H

#include "analysis/model/names.h"

#include <stdio.h>

typedef struct th_pickler {
    FILE *out;
    const th_trace_names *names;
    th_key_map memo;
} th_pickler;

th_pickler th_pickler_start(FILE *out, const th_trace_names *names);
void th_pickler_finish(th_pickler *p);

/* A dict takes keys and values in turn. A list takes th_pickle_append after each item. */
void th_pickle_open_dict(th_pickler *p);
void th_pickle_close_dict(th_pickler *p);
void th_pickle_list(th_pickler *p);
void th_pickle_append(th_pickler *p);

/* The text is known by its address, so it must stay as it is. */
void th_pickle_word(th_pickler *p, const char *word);

/* Each of these writes a key and its value. */
void th_pickle_text(th_pickler *p, const char *key, const char *word);
void th_pickle_number(th_pickler *p, const char *key, uint64_t number);
void th_pickle_flag(th_pickler *p, const char *key, bool flag);
void th_pickle_zero_pair(th_pickler *p, const char *key);
void th_pickle_frames(th_pickler *p, uint32_t stack);

#endif
