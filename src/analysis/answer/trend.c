/* Trends go first by the number of blocks, since shapes that change from step to step move only the
 * bytes. Growth in bytes alone, where one block is replaced by a larger, must be plainer to
 * count. */
#include "analysis/answer/trend.h"

enum { MIN_RUN = 3, MIN_SCATTERED_RISES = 4, MIN_UNEQUAL_RISES = 5, MIN_LATE_RISES = 5 };
/* The samples needed to tell growth from noise, where a series also falls. */
enum { NOISY_BLOCK_SAMPLES = 6, NOISY_BYTE_SAMPLES = 24 };
/* Fewer rises than this may be garbage between two collections, which come at uneven times. */
enum { MIN_RISES_SINCE_FALL = 10 };

typedef struct series {
    const uint64_t *values;
    size_t start, end;
} series;

/* A rise is known by the sample that it leads to. */
typedef struct rises {
    size_t count, first, last, longest_gap;
    size_t paced, pace; /* how many of the last rises are equally far apart, and how far */
    bool has_fall, are_equal;
} rises;

static rises find_rises(series s) {
    rises found = {.are_equal = true};
    const uint64_t *v = s.values;
    for (size_t i = s.start + 1; i < s.end; i++) {
        found.has_fall |= v[i] < v[i - 1];
        if (v[i] <= v[i - 1])
            continue;
        if (found.count++) {
            found.paced = i - found.last == found.pace ? found.paced + 1 : 2;
            found.pace = i - found.last;
            found.longest_gap = th_max(found.longest_gap, i - found.last);
            found.are_equal &= v[i] - v[i - 1] == v[found.last] - v[found.last - 1];
        } else {
            found.first = i;
        }
        found.last = i;
    }
    return found;
}

static th_trend between(th_trend_kind kind, size_t from, size_t to) {
    return (th_trend){.kind = kind, .from = from, .to = to};
}

/* It is a leak if the last rises are equally far apart, and the next one is not yet due. */
static th_trend judge_pace(series s, rises all, size_t needed) {
    if (all.paced < needed || s.end - 1 - all.last >= all.pace)
        return (th_trend){0};
    return between(TH_TREND_LEAK, all.last - (all.paced - 1) * all.pace, all.last);
}

/* For a series that never falls. A cache that fills up rises ever more rarely, then not at all. */
static th_trend judge_steady(series s, rises all) {
    size_t middle = (all.first - 1 + s.end - 1) / 2;
    rises late = find_rises((series){s.values, middle, s.end});
    if (all.count >= 2 && all.count == s.end - s.start - 1)
        return between(TH_TREND_LEAK, middle, s.end - 1);
    size_t idle = s.end - 1 - all.last;
    if (all.count >= MIN_SCATTERED_RISES && late.count >= 2 && 3 * late.count >= all.count &&
        idle + 1 < 2 * late.longest_gap)
        return between(TH_TREND_LEAK, late.first, late.last);
    th_trend paced = judge_pace(s, all, MIN_LATE_RISES);
    if (paced.kind)
        return paced;
    return between(all.count >= MIN_RUN && idle ? TH_TREND_LEVELLED : TH_TREND_NONE, all.first - 1,
                   all.last);
}

static size_t lowest(const uint64_t *values, size_t start, size_t length) {
    size_t at = start;
    for (size_t i = start; i < start + length; i++)
        at = values[i] < values[at] ? i : at;
    return at;
}

/* It is a leak if the lowest sample rises from each third to the next, ends above all of the first
 * third, and still rises in the last sixth. */
static th_trend judge_noisy(series s) {
    const uint64_t *v = s.values;
    size_t third = (s.end - s.start) / 3, sixth = third / 2;
    size_t early = lowest(v, s.start, third), late = lowest(v, s.end - third, third);
    size_t middle = lowest(v, s.end - 2 * third, third);
    bool grows = v[early] < v[middle] && v[middle] < v[late] &&
                 v[lowest(v, s.end - 3 * sixth, sixth)] < v[lowest(v, s.end - sixth, sixth)];
    for (size_t i = s.start; i < s.start + third; i++)
        grows &= v[i] < v[late];
    return between(grows ? TH_TREND_LEAK : TH_TREND_NONE, middle, late);
}

/* Finds a leak beneath a sawtooth that is taller than itself. If the lowest sample of each sixth is
 * above that of the one before, that is hardly chance. */
static th_trend judge_floors(series s) {
    size_t sixth = (s.end - s.start) / 6, first = lowest(s.values, s.end - 6 * sixth, sixth);
    size_t floor = first;
    for (size_t start = s.end - 5 * sixth; start < s.end; start += sixth) {
        size_t next = lowest(s.values, start, sixth);
        if (s.values[next] <= s.values[floor])
            return (th_trend){0};
        floor = next;
    }
    return between(TH_TREND_LEAK, first, floor);
}

/* Growth since the last fall is a leak once it has clearly outlasted every earlier stretch. */
static th_trend judge_since_last_fall(series s) {
    size_t longest = 0;
    for (size_t i = s.start + 1; i < s.end; i++)
        if (s.values[i] < s.values[i - 1]) {
            longest = th_max(longest, i - s.start);
            s.start = i;
        }
    rises since = find_rises(s);
    if (since.count < MIN_RISES_SINCE_FALL || 2 * (s.end - s.start) <= 3 * longest)
        return (th_trend){0};
    th_trend trend = judge_steady(s, since);
    return trend.kind == TH_TREND_LEAK ? trend : (th_trend){0};
}

/* The longest run of rises that ends in a fall. */
static th_trend find_tooth(series s) {
    th_trend longest = {0};
    for (size_t i = s.start + 1, from = s.start; i < s.end; i++) {
        size_t run = i - 1 - from;
        if (s.values[i] < s.values[i - 1] && run >= MIN_RUN && run > longest.to - longest.from)
            longest = between(TH_TREND_RELEASED, from, i - 1);
        if (s.values[i] <= s.values[i - 1])
            from = i;
    }
    return longest;
}

static bool is_ever_cleared(series s) {
    for (size_t i = s.start + 1; i < s.end; i++)
        if (2 * s.values[i] < s.values[i - 1])
            return true;
    return false;
}

static th_trend judge_blocks(series s, bool teeth_vary) {
    rises all = find_rises(s);
    if (!all.count)
        return (th_trend){0};
    /* Two unequal rises are taken for the rest of a warm-up, unless there are no other samples. */
    if (!all.has_fall && all.count == 2 && !all.are_equal)
        return teeth_vary && s.end - s.start == 3 ? between(TH_TREND_UNDECIDED, s.start, s.end - 1)
                                                  : (th_trend){0};
    if (!all.has_fall)
        return judge_steady(s, all);
    if (teeth_vary && is_ever_cleared(s))
        return find_tooth(s);
    th_trend trend = s.end - s.start >= NOISY_BLOCK_SAMPLES ? judge_noisy(s) : (th_trend){0};
    if (!trend.kind)
        trend = judge_since_last_fall(s);
    if (!trend.kind && s.end - s.start >= NOISY_BYTE_SAMPLES)
        trend = judge_floors(s);
    return trend.kind ? trend : find_tooth(s);
}

static th_trend judge_bytes(series s, bool teeth_vary) {
    rises all = find_rises(s);
    if (teeth_vary && is_ever_cleared(s))
        return (th_trend){0};
    if (all.has_fall)
        return s.end - s.start >= NOISY_BYTE_SAMPLES ? judge_noisy(s) : (th_trend){0};
    bool is_plain =
        all.are_equal || (all.count >= MIN_UNEQUAL_RISES && 2 * all.count > all.last - all.first);
    th_trend trend = all.count && is_plain ? judge_steady(s, all) : (th_trend){0};
    /* Equal rises at equal distances, as in each epoch, need fewer repeats to count. */
    th_trend paced =
        judge_pace(s, all, all.are_equal && all.paced == all.count ? MIN_RUN : MIN_LATE_RISES);
    if (!is_plain && all.count >= MIN_RUN && all.count == s.end - s.start - 1)
        trend = between(TH_TREND_UNDECIDED, s.start, s.end - 1);
    return trend.kind != TH_TREND_LEAK && paced.kind ? paced : trend;
}

/* A cache's bytes rise as it fills, and then for a few steps whenever entries happen to be long. */
static bool may_be_a_full_cache(series bytes, size_t full_at) {
    rises later = find_rises((series){bytes.values, full_at, bytes.end});
    return !find_rises(bytes).are_equal && later.count < MIN_RISES_SINCE_FALL &&
           !(later.are_equal && later.count >= MIN_RUN);
}

static double rate(const uint64_t *values, th_trend trend) {
    return ((double)values[trend.to] - (double)values[trend.from]) /
           (double)(trend.to - trend.from);
}

th_trend th_find_trend(const th_samples *samples, size_t count, bool teeth_vary) {
    const uint64_t *bytes = samples->bytes, *blocks = samples->blocks;
    if (count < TH_MIN_SAMPLES)
        return (th_trend){0};
    size_t start = count > TH_MIN_SAMPLES; /* the first step is warm-up, if it can be spared */
    th_trend trend = judge_blocks((series){blocks, start, count}, teeth_vary);
    trend.is_by_blocks = trend.kind == TH_TREND_LEAK;
    if (!trend.is_by_blocks) {
        th_trend by_bytes = judge_bytes((series){bytes, start, count}, teeth_vary);
        if (trend.kind == TH_TREND_LEVELLED &&
            may_be_a_full_cache((series){bytes, start, count}, trend.to))
            by_bytes = (th_trend){0};
        trend = by_bytes.kind == TH_TREND_LEAK || !trend.kind ? by_bytes : trend;
    } else if (find_rises((series){bytes, start, count}).has_fall) {
        bytes = samples->older_bytes; /* a block of changing size would drown a small leak */
    }
    if (!trend.kind || bytes[trend.to] <= bytes[trend.from])
        return (th_trend){0};
    rises all = find_rises((series){trend.is_by_blocks ? blocks : bytes, 0, count});
    trend.rises = all.count;
    trend.has_fall = all.has_fall;
    trend.bytes_per_sample = rate(bytes, trend);
    trend.blocks_per_sample = rate(blocks, trend);
    return trend;
}
