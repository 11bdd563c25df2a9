/* Host threads race for a device that is too small, and drop the lock in every way that there is.
 */
#include "support/seeds.h"
#include "threaded_device.h"

#include <pthread.h>
#include <string.h>
#include <tallyheap/events.h>
#include <tallyheap/streams.h>

enum { HOSTS = 3, SLOTS = 5, STEPS = 500 };

typedef struct held {
    void *block;
    int64_t size;
    uint64_t mark;
} held;

typedef struct host {
    pthread_t thread;
    uint64_t random;
    tally_stream own, reader;
    held slots[SLOTS];
    int64_t served;
} host;

static threaded device;
static bool declares, captures;

/* With undeclared uses, the owner waits for its reader only after the free. */
static void read_and_free(host *self, held *slot) {
    threaded_order(self->reader, self->own);
    threaded_check(self->reader, slot->block, slot->size, slot->mark);
    require_ok(declares ? tally_declare_use(device.pool, slot->block, self->reader) : TALLY_OK);
    require_ok(tally_default_free(slot->block));
    slot->block = NULL;
}

static void allocate_and_write(host *self, held *slot) {
    slot->size = 8 * random_size(&self->random, 21);
    slot->mark = self->random;
    const tally_status status =
        tally_alloc(device.pool, (uint64_t)slot->size, 0, self->own, &slot->block);
    require(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY);
    if (status == TALLY_OK) {
        self->served++;
        if (!declares)
            threaded_order(self->own, self->reader);
        threaded_write(self->own, slot->block, slot->size, slot->mark);
    }
}

static void ignore_event(void *context, const tally_event *event) {
    (void)context, (void)event;
}

static void disturb(uint64_t choice) {
    tally_subscription *subscription = NULL;
    if (choice == 0) {
        require_ok(tally_trim(device.pool));
    } else if (choice == 1 && captures) {
        require_ok(tally_capture_begin(device.pool));
        require_ok(tally_capture_end(device.pool));
    } else if (choice == 2) {
        require_ok(tally_subscribe(device.pool, ignore_event, NULL, &subscription));
        require_ok(tally_unsubscribe(subscription));
    } else {
        require_ok(tally_verify(device.pool));
    }
}

static void *run_host(void *argument) {
    host *self = argument;
    for (int step = 0; self->served < STEPS; step++) {
        held *slot = &self->slots[random_below(&self->random, SLOTS)];
        if (slot->block != NULL)
            read_and_free(self, slot);
        allocate_and_write(self, slot);
        if (step % 4 == 0)
            disturb(random_below(&self->random, 12));
    }
    for (held *slot = self->slots; slot < self->slots + SLOTS; slot++)
        if (slot->block != NULL)
            read_and_free(self, slot);
    return NULL;
}

static void race(void *(*run)(void *)) {
    host hosts[HOSTS];
    for (size_t i = 0; i < HOSTS; i++) {
        hosts[i] = (host){.random = position.seed * HOSTS + i,
                          .own = stream_number(2 * i),
                          .reader = stream_number(2 * i + 1)};
        assert_is(pthread_create(&hosts[i].thread, NULL, run, &hosts[i]), 0);
    }
    for (size_t i = 0; i < HOSTS; i++)
        pthread_join(hosts[i].thread, NULL);
}

static void no_block_is_overwritten_and_the_books_stay_true(void **state) {
    const threaded_setup *setup = *state;
    declares = strstr(setup->options, "undeclared") == NULL;
    captures = !setup->lacks_stream_wait; /* a host wait is refused during a capture */
    EACH_SEED(2) {
        device = threaded_open(setup, 40 * MIB);
        race(run_host);
        assert_at_least(stats_of(device.pool).num_retries, 1);
        threaded_close(&device);
    }
}

/* Three blocks always fit, but only if each thread gets what another has just freed. */
static void *take_turns(void *argument) {
    host *self = argument;
    for (int step = 0; step < STEPS / 4; step++) {
        held slot = {.size = (4 + (int64_t)random_below(&self->random, 9)) * PAGE,
                     .mark = self->random};
        require_ok(tally_alloc(device.pool, (uint64_t)slot.size, 0, self->own, &slot.block));
        threaded_order(self->own, self->reader);
        threaded_write(self->own, slot.block, slot.size, slot.mark);
        read_and_free(self, &slot);
        require_ok(tally_alloc(device.pool, KIB, 0, self->own, &slot.block));
        require_ok(tally_free(device.pool, slot.block));
        require_ok(step % 8 == 0 ? tally_trim(device.pool) : TALLY_OK);
    }
    return NULL;
}

static void no_request_that_fits_is_starved(void **state) {
    const threaded_setup *setup = *state;
    declares = strstr(setup->options, "undeclared") == NULL;
    device = threaded_open(setup, HOSTS * (13 * PAGE));
    race(take_turns);
    threaded_close(&device);
}

#define WITH(text, ...)                                                                            \
    {                                                                                              \
        text, no_block_is_overwritten_and_the_books_stay_true, NULL, NULL, &(threaded_setup) {     \
            text, __VA_ARGS__                                                                      \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        {"starving, declared", no_request_that_fits_is_starved, NULL, NULL,
         &(threaded_setup){"stitch:True", false, true, false}},
        {"starving, undeclared", no_request_that_fits_is_starved, NULL, NULL,
         &(threaded_setup){"undeclared_uses:True", false, false, false}},
        WITH("stitch:True", false, false, false),
        WITH("virtual_memory:False", false, false, false),
        WITH("record_at_free:True", true, true, false),
        WITH("cache_limit:4MiB", true, false, false),
        WITH("undeclared_uses:True", false, false, false),
        WITH("undeclared_uses:True,virtual_memory:False", false, false, false),
        WITH("undeclared_uses:True,cache_limit:4MiB", true, false, false),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
