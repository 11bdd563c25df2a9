/* Live blocks by tag. Tags are numbered from 1, and 0 stands for all that have none. */
#ifndef TH_LEDGER_TAGS_H
#define TH_LEDGER_TAGS_H

#include "base/array.h"
#include "ledger/books.h"

#include <tallyheap/scopes.h>

/* Zero is an empty table. */
typedef TH_ARRAY(tally_tag_stats) th_tags;

tally_status th_tags_check_name(const char *name);
/* Finds a name's number, and adds the name if it is new. */
tally_status th_tags_intern(th_tags *tags, const char *name, uint32_t *number);
/* A block joins a tag other than 0 if `sign` is 1, and leaves it if `sign` is -1. */
void th_tags_count(th_tags *tags, uint32_t number, int64_t sign, uint64_t requested, uint64_t size);
const char *th_tags_name(const th_tags *tags, uint32_t number);
tally_tag_stats th_tags_read(const th_tags *tags, const th_books *books, uint32_t number);
void th_tags_reset_peaks(th_tags *tags);
void th_tags_destroy(th_tags *tags);

#endif
