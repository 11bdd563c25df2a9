/* The peak that a trace would have if some of its blocks were smaller, or lived for less long.
 * Where a request failed, it is the peak up to and with that request. */
#ifndef TH_ANALYSIS_FORECAST_H
#define TH_ANALYSIS_FORECAST_H

#include "analysis/answer/lives.h"

typedef struct th_forecast {
    const th_lives *lives;
    uint64_t last;
    int64_t *changes; /* of the total, at each position from the lives' first to `last` */
} th_forecast;

/* It starts with the blocks as they were. The failed request is among the lives. */
th_forecast th_forecast_start(const th_lives *lives);
/* `bytes` more are live from one position until just before the other. */
void th_forecast_add(th_forecast *forecast, int64_t bytes, uint64_t from, uint64_t until);
void th_forecast_shrink(th_forecast *forecast, const th_life *life, uint64_t by);
/* Returns the peak, and releases the forecast. */
uint64_t th_forecast_finish(th_forecast *forecast);

#endif
