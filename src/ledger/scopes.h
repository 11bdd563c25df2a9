/* One measurement of a set of books, from some moment on. */
#ifndef TH_LEDGER_SCOPES_H
#define TH_LEDGER_SCOPES_H

#include "ledger/books.h"

#include <tallyheap/scopes.h>

typedef struct th_scope {
    th_link link;
    th_books *_Atomic books; /* NULL once they are gone */
    tally_scope_stats last;
    th_watch watch;
    int64_t start[TH_QUANTITY_COUNT];
    int64_t start_totals[TH_TOTAL_COUNT];
} th_scope;

void th_scope_open(th_books *books, th_scope *scope);
void th_scope_close(th_scope *scope);
tally_scope_stats th_scope_read(const th_scope *scope);
/* Makes `to` a copy of `from`, on which the open scopes go on. */
void th_scopes_move(th_books *from, th_books *to);
/* Leaves each open scope with its last figures, before the books are destroyed. */
void th_scopes_detach(th_books *books);

#endif
