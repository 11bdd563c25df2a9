/* What the program has said of its blocks since their allocation, by address alone. */
#ifndef TH_OBSERVE_RECORD_NOTES_H
#define TH_OBSERVE_RECORD_NOTES_H

#include "base/list.h"
#include "base/lookup.h"
#include "base/records.h"

typedef struct th_note {
    th_entry entry; /* its key is the address */
    th_link link;
    uint64_t kind, module, keeper;
} th_note;

/* Zero is empty. */
typedef struct th_notes {
    th_lookup lookup;
    th_list all;
    th_records store;
    size_t count;
} th_notes;

/* Finds the note, or adds a blank one. NULL if there is no room for it. */
th_note *th_notes_open(th_notes *notes, uint64_t address);
void th_notes_forget(th_notes *notes, th_note *note);
void th_notes_destroy(th_notes *notes);

static inline th_note *th_notes_find(const th_notes *notes, uint64_t address) {
    return notes->count > 0 ? (th_note *)*th_lookup_slot(&notes->lookup, address) : NULL;
}

#endif
