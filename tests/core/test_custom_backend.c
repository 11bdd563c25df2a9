/* A backend with nothing but allocate and free, whose memory the host cannot touch. */
#include "support/rig.h"

#include <sys/mman.h>
#include <tallyheap/backend.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

enum { MAX_SEGMENTS = 16 };

typedef struct mock {
    struct {
        void *start;
        uint64_t size;
    } segments[MAX_SEGMENTS];
    int outstanding, closes;
    tally_status failure;
} mock;

static tally_status mock_allocate(void *context, uint64_t size, uint64_t *address) {
    mock *self = context;
    if (self->failure == TALLY_ERROR_DRIVER)
        return tally_backend_error(719, "the device fell off the bus");
    if (self->failure != TALLY_OK)
        return self->failure;
    require(size % PAGE == 0 && self->outstanding < MAX_SEGMENTS);
    void *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED);
    self->segments[self->outstanding].start = start;
    self->segments[self->outstanding++].size = size;
    *address = (uintptr_t)start;
    return TALLY_OK;
}

static tally_status mock_free(void *context, uint64_t address, uint64_t size) {
    mock *self = context;
    int i = 0;
    while (i < self->outstanding && (uintptr_t)self->segments[i].start != address)
        i++;
    require(i < self->outstanding && self->segments[i].size == size);
    require(munmap(self->segments[i].start, size) == 0);
    self->segments[i] = self->segments[--self->outstanding];
    return TALLY_OK;
}

static void mock_close(void *context) {
    mock *self = context;
    self->closes++;
}

static tally_backend table_for(mock *self) {
    return (tally_backend){.struct_size = sizeof(tally_backend),
                           .version = TALLY_BACKEND_VERSION,
                           .name = "mock",
                           .context = self,
                           .allocate = mock_allocate,
                           .free = mock_free};
}

typedef struct custom {
    mock *driver;
    tally_device device;
    tally_allocator *pool;
} custom;

static custom custom_open(tally_backend table) {
    custom self = {.driver = table.context};
    assert_ok(tally_device_open(&table, &self.device));
    assert_ok(tally_pool_create(self.device, NULL, &self.pool));
    return self;
}

static void custom_close(const custom *self) {
    assert_ok(tally_verify(self->pool));
    assert_ok(tally_allocator_destroy(self->pool));
    assert_is(self->driver->outstanding, 0);
    assert_ok(tally_device_close(self->device));
}

static void every_backend_free_matches_its_allocation(void **state) {
    (void)state;
    mock driver = {0};
    const custom c = custom_open(table_for(&driver));
    void *blocks[] = {must_alloc(c.pool, 64), must_alloc(c.pool, 100 * MIB)};
    assert_is(driver.outstanding, 2);
    free_all(c.pool, blocks, 2);
    custom_close(&c);
}

static void assert_not_poisoned(const mock *driver) {
    assert_at_least(driver->outstanding, 1);
#ifdef __SANITIZE_ADDRESS__
    for (int i = 0; i < driver->outstanding; i++)
        assert_null(__asan_region_is_poisoned(driver->segments[i].start, driver->segments[i].size));
#endif
}

static void device_memory_is_never_read_written_or_poisoned(void **state) {
    (void)state;
    mock driver = {0};
    const custom c = custom_open(table_for(&driver));
    warm_cache(c.pool, 64 * MIB);
    void *pieces[12];
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        pieces[i] = must_alloc(c.pool, i % 2 ? 100 : 5 * MIB + 100);
    assert_not_poisoned(&driver);
    free_all(c.pool, pieces, COUNT_OF(pieces));
    assert_not_poisoned(&driver);
    custom_close(&c);
}

static void alignment_padding_and_granularity_are_honoured(void **state) {
    (void)state;
    mock driver = {0};
    tally_backend table = table_for(&driver);
    table.alignment = 256;
    table.padding = 32;
    table.granularity = 8 * MIB;
    const custom c = custom_open(table);
    void *blocks[] = {must_alloc(c.pool, 224), must_alloc(c.pool, 225)};
    assert_is(stats_of(c.pool).requested.all.current, 449);
    assert_is(stats_of(c.pool).allocated.all.current, 256 + 512);
    assert_is(committed_of(c.pool), 8 * MIB);
    free_all(c.pool, blocks, 2);
    custom_close(&c);
}

static void without_stream_calls_only_the_default_stream_is_accepted(void **state) {
    (void)state;
    mock driver = {0};
    const custom c = custom_open(table_for(&driver));
    void *block = NULL;
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_alloc(c.pool, 100, 0, S1, &block));
    block = must_alloc(c.pool, 100);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_declare_use(c.pool, block, S1));
    assert_ok(tally_free(c.pool, block));
    custom_close(&c);
}

static void without_memory_info_the_devices_figures_are_unset(void **state) {
    (void)state;
    mock driver = {.failure = TALLY_ERROR_OUT_OF_MEMORY};
    const custom c = custom_open(table_for(&driver));
    const tally_oom oom = expect_oom(c.pool, MIB, NULL, TALLY_OOM_FULL);
    assert_is(oom.device_free_bytes, TALLY_UNSET);
    assert_is(oom.device_total_bytes, TALLY_UNSET);
    custom_close(&c);
}

static void the_drivers_own_error_reaches_the_caller(void **state) {
    (void)state;
    mock driver = {.failure = TALLY_ERROR_DRIVER};
    const custom c = custom_open(table_for(&driver));
    void *block;
    assert_status(TALLY_ERROR_DRIVER, tally_alloc(c.pool, MIB, 0, NULL, &block));
    assert_contains(tally_last_error(), "719");
    assert_contains(tally_last_error(), "the device fell off the bus");
    assert_is(stats_of(c.pool).num_ooms, 0);
    custom_close(&c);
}

static void closing_the_device_frees_its_cache_and_closes_the_backend_once(void **state) {
    (void)state;
    mock driver = {0};
    tally_backend table = table_for(&driver);
    table.close = mock_close;
    const custom c = custom_open(table);
    tally_allocator *shared;
    assert_ok(tally_default_allocator(c.device, &shared));
    warm_cache(shared, MIB);
    assert_ok(tally_allocator_destroy(c.pool));
    assert_is(driver.closes, 0);
    assert_ok(tally_device_close(c.device));
    assert_is(driver.outstanding, 0);
    assert_is(driver.closes, 1);
}

static void fields_beyond_an_older_tables_size_are_ignored(void **state) {
    (void)state;
    mock driver = {0};
    tally_backend table = table_for(&driver);
    table.struct_size = offsetof(tally_backend, close);
    table.close = mock_close;
    const custom c = custom_open(table);
    warm_cache(c.pool, MIB);
    custom_close(&c);
    assert_is(driver.closes, 0);
}

static void a_malformed_table_is_refused(void **state) {
    (void)state;
    mock driver = {0};
    tally_backend tables[7];
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        tables[i] = table_for(&driver);
        tables[i].close = mock_close;
    }
    tables[0].free = NULL;
    tables[1].struct_size = 0;
    tables[2].version = TALLY_BACKEND_VERSION + 1;
    tables[3].alignment = 96;
    tables[4].alignment = 4 * MIB;
    tables[5].granularity = 3 * MIB;
    tables[6].reserve = mock_allocate;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        tally_device device;
        assert_int_not_equal(tally_device_open(&tables[i], &device), TALLY_OK);
        assert_string_not_equal(tally_last_error(), "");
    }
    assert_is(driver.closes, 0);
}

int main(void) {
    const struct CMUnitTest custom_backend[] = {
        cmocka_unit_test(every_backend_free_matches_its_allocation),
        cmocka_unit_test(device_memory_is_never_read_written_or_poisoned),
        cmocka_unit_test(alignment_padding_and_granularity_are_honoured),
        cmocka_unit_test(without_stream_calls_only_the_default_stream_is_accepted),
        cmocka_unit_test(without_memory_info_the_devices_figures_are_unset),
        cmocka_unit_test(the_drivers_own_error_reaches_the_caller),
        cmocka_unit_test(closing_the_device_frees_its_cache_and_closes_the_backend_once),
        cmocka_unit_test(fields_beyond_an_older_tables_size_are_ignored),
        cmocka_unit_test(a_malformed_table_is_refused),
    };
    return cmocka_run_group_tests(custom_backend, NULL, NULL);
}
