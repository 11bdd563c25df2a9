/* What a site's live blocks and bytes, taken at the ends of steps, say about it. */
#ifndef TH_ANALYSIS_TREND_H
#define TH_ANALYSIS_TREND_H

#include "base/compiler.h"

/* Fewer samples than this show nothing. */
enum { TH_MIN_SAMPLES = 3, TH_MAX_SAMPLES = 128 };

typedef struct th_samples {
    uint64_t bytes[TH_MAX_SAMPLES], blocks[TH_MAX_SAMPLES];
    uint64_t older_bytes[TH_MAX_SAMPLES]; /* without the blocks of the step just ended */
} th_samples;

typedef enum th_trend_kind {
    TH_TREND_NONE,
    TH_TREND_LEAK,      /* still growing at the end */
    TH_TREND_UNDECIDED, /* the same, but it may be chance or have a good reason */
    TH_TREND_LEVELLED,  /* grew for some steps, then stopped */
    TH_TREND_RELEASED   /* grew for some steps, then was given back */
} th_trend_kind;

typedef struct th_trend {
    th_trend_kind kind;
    size_t from, to; /* the samples between which the rate is taken */
    double bytes_per_sample, blocks_per_sample;
    size_t rises;
    bool has_fall;
    bool is_by_blocks; /* otherwise blocks are replaced by larger ones */
} th_trend;

/* `teeth_vary` says that the site may be cleared at uneven times. Growth that was cleared before is
 * then no leak, even if it lasts longer this time. */
th_trend th_find_trend(const th_samples *samples, size_t count, bool teeth_vary);

#endif
