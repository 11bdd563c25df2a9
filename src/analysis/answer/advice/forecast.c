#include "analysis/answer/advice/forecast.h"

th_forecast th_forecast_start(const th_lives *lives) {
    th_forecast forecast = {.lives = lives,
                            .last = lives->failed.born ? lives->failed.born : lives->last};
    forecast.changes = th_zeroed(forecast.last - lives->first + 1, sizeof(int64_t));
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        th_forecast_add(&forecast, (int64_t)life->size, life->born, life->died);
    }
    return forecast;
}

void th_forecast_add(th_forecast *forecast, int64_t bytes, uint64_t from, uint64_t until) {
    uint64_t first = forecast->lives->first;
    from = th_max(from, first);
    if (from >= until || from > forecast->last)
        return;
    forecast->changes[from - first] += bytes;
    if (until <= forecast->last)
        forecast->changes[until - first] -= bytes;
}

void th_forecast_shrink(th_forecast *forecast, const th_life *life, uint64_t by) {
    th_forecast_add(forecast, -(int64_t)by, life->born, life->died);
}

uint64_t th_forecast_finish(th_forecast *forecast) {
    int64_t total = 0, peak = 0;
    for (uint64_t i = 0; i <= forecast->last - forecast->lives->first; i++) {
        total += forecast->changes[i];
        peak = total > peak ? total : peak;
    }
    free(forecast->changes);
    return (uint64_t)peak;
}
