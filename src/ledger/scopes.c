#include "ledger/scopes.h"

void th_scope_open(th_books *books, th_scope *scope) {
    scope->books = books;
    th_list_append(&books->scopes, &scope->link);
    th_watch_open(books, &scope->watch);
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++)
        scope->start[quantity] = (int64_t)th_books_current(books, quantity);
    for (th_total total = 0; total < TH_TOTAL_COUNT; total++)
        scope->start_totals[total] = th_books_total(books, total);
}

void th_scope_close(th_scope *scope) {
    if (scope->books != NULL) {
        th_watch_close(scope->books, &scope->watch);
        th_list_remove(&scope->books->scopes, &scope->link);
    }
}

static tally_scope_gauge gauge(const th_books *books, const th_scope *scope, th_quantity quantity) {
    const int64_t start = scope->start[quantity];
    return (tally_scope_gauge){.start = start,
                               .net = (int64_t)th_books_current(books, quantity) - start,
                               .peak = th_watch_peak(books, &scope->watch, quantity) - start};
}

static int64_t count(const th_books *books, const th_scope *scope, th_total total) {
    return th_books_total(books, total) - scope->start_totals[total];
}

tally_scope_stats th_scope_read(const th_scope *scope) {
    const th_books *books = scope->books;
    if (books == NULL)
        return scope->last;
    return (tally_scope_stats){
        .blocks = gauge(books, scope, TH_BLOCKS),
        .requested = gauge(books, scope, TH_REQUESTED),
        .allocated = gauge(books, scope, TH_ALLOCATED),
        .pending = gauge(books, scope, TH_PENDING),
        .cached = gauge(books, scope, TH_CACHED),
        .committed = gauge(books, scope, TH_COMMITTED),
        .num_allocs = count(books, scope, TH_ALLOCS),
        .num_frees = count(books, scope, TH_FREES),
        .num_cache_hits = count(books, scope, TH_CACHE_HITS),
        .num_driver_allocs = count(books, scope, TH_DRIVER_ALLOCS),
        .num_driver_frees = count(books, scope, TH_DRIVER_FREES),
        .num_retries = books->lacks_retries ? TALLY_UNSET : count(books, scope, TH_RETRIES),
        .num_ooms = count(books, scope, TH_OOMS),
    };
}

void th_scopes_move(th_books *from, th_books *to) {
    *to = *from;
    to->watches = to->scopes = (th_list){0};
    TH_LIST_EACH(th_scope, scope, &from->scopes) {
        for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++)
            scope->watch.peak[quantity] = th_watch_peak(from, &scope->watch, quantity);
        th_scope_close(scope);
        th_list_append(&to->scopes, &scope->link);
        th_list_append(&to->watches, &scope->watch.link);
        scope->books = to;
    }
}

void th_scopes_detach(th_books *books) {
    TH_LIST_EACH(th_scope, scope, &books->scopes) {
        scope->last = th_scope_read(scope);
        scope->books = NULL;
    }
}
