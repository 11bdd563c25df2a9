/* An allocation that comes once a step recurs at even distances through most of the trace. So may
 * one that comes once a layer, and therefore the longest period with enough support wins. */
#include "analysis/answer/period.h"

#include "analysis/model/walk.h"

enum {
    MAX_CANDIDATES = 1 << 17,
    MIN_RECURRENCES = 3,
    MIN_LONE_RECURRENCES = 8,
    MIN_SUPPORT_OF_FEWEST = 8
};

/* Distances are counted in allocations. */
typedef struct candidate {
    th_anchor anchor;
    uint64_t count, first, last;
    uint64_t shortest, longest; /* without the first distance, which holds the warm-up */
    uint64_t frees_at_first, frees_at_last;
    double requested_sum;
} candidate;

typedef struct survey {
    TH_ARRAY(candidate) candidates;
    th_key_map numbers;
    uint64_t allocs, frees;
} survey;

static void meet(survey *c, const th_walk *walk, uint64_t size) {
    const uint64_t parts[] = {walk->block.stack, size};
    uint64_t key = th_hash_bytes(parts, sizeof parts);
    size_t number = th_key_map_get(&c->numbers, key);
    if (number >= c->candidates.count) {
        if (c->candidates.count == MAX_CANDIDATES)
            return;
        candidate first = {.anchor = {.is_set = true, .stack = walk->block.stack, .size = size},
                           .first = c->allocs,
                           .shortest = UINT64_MAX,
                           .frees_at_first = c->frees};
        th_key_map_set(&c->numbers, key, number = c->candidates.count);
        TH_APPEND(c->candidates, first);
    }
    candidate *met = &c->candidates.items[number];
    if (met->count++ >= 2) {
        met->shortest = th_min(met->shortest, c->allocs - met->last);
        met->longest = th_max(met->longest, c->allocs - met->last);
    }
    met->last = c->allocs;
    met->frees_at_last = c->frees;
    met->requested_sum += (double)(walk->levels.requested - walk->block.size);
}

/* Whether it recurs evenly through most of the trace, with frees in between. A loop that frees next
 * to nothing is building a model. */
static bool is_regular(const survey *c, const candidate *met) {
    uint64_t span = met->last - met->first;
    /* A size that recurs a few times is weak evidence, so its distances must be all but equal. */
    uint64_t slack =
        met->shortest / (met->anchor.size && met->count < MIN_LONE_RECURRENCES ? 32 : 2) + 1;
    if (met->count == MIN_RECURRENCES && (2 * span < 3 * met->longest || span > 3 * met->longest))
        return false;
    return met->count >= MIN_RECURRENCES && met->longest - met->shortest <= slack &&
           5 * (span + met->longest) >= 3 * c->allocs &&
           10 * (met->frees_at_last - met->frees_at_first) >= span;
}

static int rarest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->count != b->count)
        return TH_COMPARE(a->count, b->count);
    /* A step starts where the least is live. */
    if (a->requested_sum != b->requested_sum)
        return TH_COMPARE(a->requested_sum, b->requested_sum);
    return a->first != b->first ? TH_COMPARE(a->first, b->first)
                                : TH_COMPARE(a->anchor.size, b->anchor.size);
}

/* How many allocations recur as often as the first. One allocation may be listed twice, with its
 * size and without, so the two lists are counted apart. */
static size_t count_support(const candidate *sorted, size_t left, size_t *length) {
    size_t with_size = 0;
    for (*length = 0; *length < left && sorted[*length].count == sorted->count; ++*length)
        with_size += sorted[*length].anchor.size != 0;
    return th_max(with_size, *length - with_size);
}

/* Among many allocations, a few will recur a few times by chance. */
static bool may_be_chance(const survey *c, const candidate *first, size_t support) {
    return first->count < MIN_LONE_RECURRENCES && 100 * support * first->count < c->allocs;
}

/* People often record just three steps. Those have three ends only if the anchor lies as late in
 * its step as can be, so the latest is chosen. So few recurrences count only where many allocations
 * have the very same period. */
static th_anchor choose_among_fewest(const survey *c, const candidate *all, size_t count) {
    th_key_map votes = {0};
    size_t support = 0;
    uint64_t period = 0;
    for (size_t i = 0; i < count; i++) {
        size_t now = th_count_up(&votes, all[i].longest);
        period = now > support ? all[i].longest : period;
        support = th_max(support, now);
    }
    th_key_map_release(&votes);
    const candidate *latest = NULL;
    for (size_t i = 0; i < count; i++)
        if (all[i].longest == period && (!latest || all[i].last > latest->last))
            latest = &all[i];
    if (!latest || support < MIN_SUPPORT_OF_FEWEST || may_be_chance(c, latest, support))
        return (th_anchor){0};
    return latest->anchor;
}

/* One allocation alone may recur a few times by chance. */
static bool is_convincing(const candidate *first, size_t support, size_t most) {
    if (support < 2)
        return most == 1 &&
               (first->shortest == first->longest || first->count >= MIN_LONE_RECURRENCES);
    return support == most ||
           (10 * support >= most && first->longest <= first->shortest + first->shortest / 8);
}

static th_anchor choose_among(const survey *c, const candidate *sorted, size_t count) {
    size_t fewest = 0, most = 0, length;
    while (fewest < count && sorted[fewest].count == MIN_RECURRENCES)
        fewest++;
    for (size_t i = fewest; i < count; i += length)
        most = th_max(most, count_support(sorted + i, count - i, &length));
    for (size_t i = fewest; i < count; i += length) {
        size_t support = count_support(sorted + i, count - i, &length);
        if (is_convincing(&sorted[i], support, most) && !may_be_chance(c, &sorted[i], support))
            return sorted[i].anchor;
    }
    return choose_among_fewest(c, sorted, fewest);
}

static th_anchor choose(const survey *c, bool by_size) {
    TH_ARRAY(candidate) regular = {0};
    for (size_t i = 0; i < c->candidates.count; i++)
        if ((by_size || !c->candidates.items[i].anchor.size) &&
            is_regular(c, &c->candidates.items[i]))
            TH_APPEND(regular, c->candidates.items[i]);
    th_sort(regular.items, regular.count, sizeof(candidate), rarest_first);
    th_anchor anchor = choose_among(c, regular.items, regular.count);
    free(regular.items);
    return anchor;
}

th_anchor th_find_period(const th_trace *trace) {
    survey c = {0};
    for (th_walk walk = th_walk_start(trace, "Finding steps"); th_walk_next(&walk);) {
        c.frees += walk.event.kind == TH_EVENT_FREE;
        if (walk.event.kind != TH_EVENT_ALLOC)
            continue;
        if (walk.block.size)
            meet(&c, &walk, walk.block.size);
        if (walk.block.stack)
            meet(&c, &walk, 0);
        c.allocs++;
    }
    /* Stacks alone come first, since shapes may have a longer cycle of their own. */
    th_anchor anchor = choose(&c, false);
    if (!anchor.is_set)
        anchor = choose(&c, true);
    free(c.candidates.items);
    th_key_map_release(&c.numbers);
    return anchor;
}
