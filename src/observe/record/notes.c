#include "observe/record/notes.h"

/* No free ends the note of memory that is not recorded, and a flight recorder must stay bounded. */
enum { MOST_NOTES = 1 << 20 };

th_note *th_notes_open(th_notes *notes, uint64_t address) {
    th_note *note = th_notes_find(notes, address);
    if (note != NULL)
        return note;
    if (notes->count == MOST_NOTES || th_lookup_reserve(&notes->lookup) != TALLY_OK ||
        th_records_reserve(&notes->store, sizeof *note, 1) != TALLY_OK)
        return NULL;
    note = th_records_take(&notes->store);
    *note = (th_note){.entry.key = address};
    th_lookup_insert(&notes->lookup, &note->entry);
    th_list_append(&notes->all, &note->link);
    notes->count++;
    return note;
}

void th_notes_forget(th_notes *notes, th_note *note) {
    th_lookup_remove_entry(&notes->lookup, &note->entry);
    th_list_remove(&notes->all, &note->link);
    th_records_give(&notes->store, note);
    notes->count--;
}

void th_notes_destroy(th_notes *notes) {
    th_lookup_destroy(&notes->lookup);
    th_records_destroy(&notes->store);
    *notes = (th_notes){0};
}
