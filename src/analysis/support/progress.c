#include "analysis/support/progress.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_DELAY_MS = 300, REFRESH_MS = 100 };

static uint64_t next_ms;
static bool is_shown;

void th_progress_show(const char *activity, uint64_t done, uint64_t total) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    uint64_t now_ms = (uint64_t)clock.tv_sec * 1000 + (uint64_t)clock.tv_nsec / 1000000;
    if (!next_ms)
        next_ms = isatty(STDERR_FILENO) ? now_ms + FIRST_DELAY_MS : UINT64_MAX;
    if (now_ms < next_ms || !total)
        return;
    next_ms = now_ms + REFRESH_MS;
    is_shown = true;
    fprintf(stderr, "\r%s: %.0f%%\033[K", activity, 100.0 * (double)done / (double)total);
}

void th_progress_clear(void) {
    if (is_shown)
        fputs("\r\033[K", stderr);
    is_shown = false;
}
