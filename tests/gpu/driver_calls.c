/* The host's time for each driver call that a pool makes, by extent size, on an idle and a busy
 * card. A call has waited for the card if the card's work is over when it returns. */
#include "driver_calls.h"

#include "parts.h"
#include "stopwatch.h"
#include "work.h"

#include <stdio.h>
#include <string.h>

enum { REPEATS = 7, MOST_ROWS = 24, SCRATCH_MIB = 128 };
static const unsigned sizes_in_mib[] = {2, 8, 32, 128, 512};
#define SIZES COUNT_OF(sizes_in_mib)

typedef struct row {
    const char *name;
    double seconds[SIZES][REPEATS];
    unsigned waits[SIZES];
} row;

typedef struct table {
    bool is_busy;
    row rows[MOST_ROWS];
    size_t count;
} table;

/* Where the next sample goes. */
static struct {
    table *figures;
    size_t size, repeat;
    double started;
} next;

static void *busy_stream, *other_stream;
static pattern scratch;

static row *row_named(table *figures, const char *name) {
    for (size_t i = 0; i < figures->count; i++)
        if (strcmp(figures->rows[i].name, name) == 0)
            return &figures->rows[i];
    figures->rows[figures->count].name = name;
    return &figures->rows[figures->count++];
}

/* Each call gets a load of its own, so that none runs out during a call that did not wait. */
void begin_sample(void) {
    if (next.figures->is_busy)
        work_load(busy_stream, scratch);
    next.started = seconds_now();
}

void end_sample(const char *name, int code) {
    const double seconds = seconds_now() - next.started;
    require_driver_success(code, name);
    row *line = row_named(next.figures, name);
    line->seconds[next.size][next.repeat] = seconds;
    if (next.figures->is_busy) {
        line->waits[next.size] += !work_is_running(busy_stream);
        work_release();
        work_finish(busy_stream);
    }
}

static const char no_call[] = "control: no call";

static void fill(table *figures, bool has_extents) {
    next.figures = figures;
    for (next.size = 0; next.size < SIZES; next.size++) {
        for (next.repeat = 0; next.repeat < REPEATS; next.repeat++) {
            if (has_extents)
                sample_an_extent(sizes_in_mib[next.size] * MIB);
            sample_a_segment(sizes_in_mib[next.size] * MIB);
            sample_an_event(busy_stream, other_stream);
            SAMPLE_AS(no_call, 0);
            sample_a_wait(busy_stream);
        }
    }
}

static unsigned waits_of(const row *line) {
    unsigned waits = 0;
    for (size_t i = 0; i < SIZES; i++)
        waits += line->waits[i];
    return waits;
}

static void print_row(row *line, bool is_busy) {
    printf("| %s |", line->name);
    for (size_t i = 0; i < SIZES; i++) {
        /* The time of a call that waited is the load's. */
        if (2 * line->waits[i] > REPEATS)
            printf(" waited |");
        else
            printf(" %.1f |", median_of(line->seconds[i], REPEATS) * 1e6);
    }
    if (is_busy)
        printf(" %u of %zu |", waits_of(line), SIZES * REPEATS);
    putchar('\n');
}

static void print_table(table *figures) {
    printf("\n| %s card, microseconds |", figures->is_busy ? "Busy" : "Idle");
    for (size_t i = 0; i < SIZES; i++)
        printf(" %u MiB |", sizes_in_mib[i]);
    printf("%s\n|", figures->is_busy ? " Waited for the card |" : "");
    for (size_t i = 0; i < 1 + SIZES + figures->is_busy; i++)
        printf(" --- |");
    putchar('\n');
    for (size_t i = 0; i < figures->count; i++)
        print_row(&figures->rows[i], figures->is_busy);
    putchar('\n');
}

int time_driver_calls(void) {
    static table idle, busy = {.is_busy = true};
    load_driver();
    const bool has_extents = card_backend().reserve != NULL;
    if (!has_extents)
        printf("skipped  the calls for extents: the card has no virtual memory\n");
    busy_stream = work_create_stream();
    other_stream = work_create_stream();
    tally_allocator *pool = NULL;
    void *address = NULL;
    MUST(tally_pool_create(CARD, NULL, &pool));
    MUST(tally_alloc(pool, SCRATCH_MIB * MIB, 0, busy_stream, &address));
    scratch = (pattern){address, SCRATCH_MIB * MIB / sizeof(uint32_t), 0};
    fill(&idle, has_extents);
    print_table(&idle);
    fill(&busy, has_extents);
    print_table(&busy);
    (void)work_collect();
    MUST(tally_free(pool, address));
    MUST(tally_allocator_destroy(pool));
    /* A load may end while the host is descheduled, so a few such samples are allowed. */
    const bool stays_busy = 2 * waits_of(row_named(&busy, no_call)) < REPEATS;
    const bool sees_waits = waits_of(row_named(&busy, a_wait)) == SIZES * REPEATS;
    return conclude("control: the card stays busy", stays_busy ? NULL : "its work ended early") +
           conclude("control: a wait is seen as one", sees_waits ? NULL : "it was not");
}
