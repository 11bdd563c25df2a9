#include "analysis/answer/compare.h"

static void add_side(th_comparison *comparison, size_t side) {
    th_sites *sites = comparison->sides[side].sites;
    th_holdings holdings = th_group_blocks(comparison->sides[side].moment, sites, TH_BY_SITE);
    for (size_t i = 0; i < holdings.count; i++) {
        const th_holding *holding = &holdings.items[i];
        th_message text = th_site_label(sites, (uint32_t)holding->key);
        /* Labels are never empty, so they count from 1 in step with the differences. */
        uint32_t label = th_names_add_text(&comparison->labels, th_slice_of(text.text));
        if (label > comparison->differences.count)
            TH_APPEND(comparison->differences,
                      ((th_difference){.label = label,
                                       .example_side = side,
                                       .example_stack = holding->largest.stack}));
        comparison->differences.items[label - 1].bytes[side] += holding->bytes;
        comparison->differences.items[label - 1].blocks[side] += holding->blocks;
    }
    free(holdings.items);
}

static int largest_first(const void *left, const void *right) {
    const th_difference *a = left, *b = right;
    long long first = llabs(th_change_of(a)), second = llabs(th_change_of(b));
    return first != second ? TH_COMPARE(second, first) : TH_COMPARE(a->label, b->label);
}

th_comparison th_compare(th_side before, th_side after) {
    th_comparison comparison = {.sides = {before, after}};
    add_side(&comparison, 1);
    add_side(&comparison, 0);
    size_t kept = 0;
    th_difference *all = comparison.differences.items;
    for (size_t i = 0; i < comparison.differences.count; i++)
        if (th_change_of(&all[i]) || all[i].blocks[0] != all[i].blocks[1])
            all[kept++] = all[i];
    comparison.differences.count = kept;
    th_sort(all, kept, sizeof *all, largest_first);
    return comparison;
}

void th_comparison_release(th_comparison *comparison) {
    th_names_release(&comparison->labels);
    free(comparison->differences.items);
}
