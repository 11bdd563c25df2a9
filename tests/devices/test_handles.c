/* A device whose regions are a few numbered handles, with no addresses at all. */
#include "support/rig.h"

#include <string.h>
#include <tallyheap/backend.h>
#include <tallyheap/streams.h>

enum { REGIONS = 8, BLOCKS = 256 };
#define LARGEST_REGION (64 * MIB)

static uint64_t region_sizes[REGIONS]; /* 0 while the handle is free */
static int broken_rules;

static tally_status take_handle(void *context, uint64_t size, uint64_t *handle) {
    (void)context;
    for (*handle = 0; *handle < REGIONS && size <= LARGEST_REGION; ++*handle) {
        if (region_sizes[*handle] == 0) {
            region_sizes[*handle] = size;
            return TALLY_OK;
        }
    }
    broken_rules++;
    return TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status return_handle(void *context, uint64_t handle, uint64_t size) {
    (void)context;
    require(handle < REGIONS && region_sizes[handle] == size);
    region_sizes[handle] = 0;
    return TALLY_OK;
}

static tally_device device;
static tally_allocator *pool;

static int open_device(void **state) {
    (void)state;
    const tally_backend backend = {.struct_size = sizeof backend,
                                   .version = TALLY_BACKEND_VERSION,
                                   .flags = TALLY_BACKEND_HANDLES | TALLY_BACKEND_SYNCHRONOUS,
                                   .max_segments = REGIONS,
                                   .max_segment_size = LARGEST_REGION,
                                   .allocate = take_handle,
                                   .free = return_handle};
    memset(region_sizes, 0, sizeof region_sizes);
    broken_rules = 0;
    assert_ok(tally_device_open(&backend, &device));
    assert_ok(tally_default_allocator(device, &pool));
    return 0;
}

static int close_device(void **state) {
    (void)state;
    assert_ok(tally_verify(pool));
    assert_ok(tally_device_close(device));
    for (size_t i = 0; i < REGIONS; i++)
        assert_int_equal(region_sizes[i], 0);
    assert_is(broken_rules, 0);
    return 0;
}

static tally_location locate(const void *block) {
    tally_location location = TALLY_INIT(tally_location);
    assert_ok(tally_locate(pool, block, &location));
    return location;
}

static void many_blocks_fit_in_few_regions_and_handle_0_is_valid(void **state) {
    (void)state;
    void *blocks[BLOCKS];
    tally_location places[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = must_alloc(pool, MIB);
        places[i] = locate(blocks[i]);
        assert_at_most((int64_t)places[i].region, REGIONS - 1);
        assert_at_most((int64_t)places[i].offset + MIB, (int64_t)region_sizes[places[i].region]);
        for (size_t j = 0; j < i; j++)
            assert_false(
                places[i].region == places[j].region &&
                ranges_overlap((void *)places[i].offset, MIB, (void *)places[j].offset, MIB));
    }
    assert_int_equal(places[0].region, 0);
    assert_int_equal(locate((char *)blocks[0] + 100).offset, places[0].offset + 100);
    free_all(pool, blocks, BLOCKS);
}

static void the_bounds_on_regions_are_never_put_to_the_driver(void **state) {
    (void)state;
    void *blocks[REGIONS];
    void *refused = NULL;
    assert_status(TALLY_ERROR_SIZE_OVERFLOW,
                  tally_alloc(pool, LARGEST_REGION + 1, 0, NULL, &refused));
    for (size_t i = 0; i < REGIONS; i++)
        blocks[i] = must_alloc(pool, LARGEST_REGION);
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_alloc(pool, 512, 0, NULL, &refused));

    assert_ok(tally_free(pool, blocks[3]));
    blocks[3] = must_alloc(pool, 512);
    assert_int_equal(locate(blocks[3]).region, 3);
    free_all(pool, blocks, REGIONS);
}

static void an_aligned_block_has_an_aligned_offset(void **state) {
    (void)state;
    void *blocks[2] = {must_alloc(pool, 512)};
    assert_ok(tally_alloc(pool, 512, 64 * KIB, NULL, &blocks[1]));
    assert_int_equal(locate(blocks[1]).offset % (64 * KIB), 0);
    free_all(pool, blocks, 2);
}

/* The simulated device refuses a map outside its reservations, and work on what is not mapped. */
static void with_offsets_handles_have_virtual_memory(void **state) {
    (void)state;
    tally_device sim = 0;
    tally_backend backend = TALLY_INIT(tally_backend);
    assert_ok(tally_sim_open("capacity:12MiB", &sim));
    assert_ok(tally_device_get_backend(sim, &backend));
    backend.flags |= TALLY_BACKEND_HANDLES;
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_device_open(&backend, &device));
    assert_contains(tally_last_error(), "without TALLY_BACKEND_HANDLE_OFFSETS");
    backend.flags ^= TALLY_BACKEND_HANDLES | TALLY_BACKEND_HANDLE_OFFSETS;
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_device_open(&backend, &device));
    assert_contains(tally_last_error(), "lacks TALLY_BACKEND_HANDLES");
    backend.flags |= TALLY_BACKEND_HANDLES;
    assert_ok(tally_device_open(&backend, &device));
    assert_ok(tally_default_allocator(device, &pool));

    void *blocks[6];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(pool, PAGE);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        free_all(pool, &blocks[i], 1);
    blocks[0] = must_alloc(pool, 3 * PAGE);
    const tally_location place = locate(blocks[0]);
    const void *start = (void *)(uintptr_t)(place.region + place.offset);
    assert_ptr_not_equal(start, blocks[0]);
    assert_ok(tally_sim_launch(sim, NULL, TALLY_SIM_WRITE, start, 3 * PAGE));
    free_all(pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_device_close(device));

    tally_sim_report report = TALLY_INIT(tally_sim_report);
    assert_ok(tally_sim_get_report(sim, &report));
    assert_is(report.misuses + report.used_bytes + report.reserved_bytes, 0);
    assert_ok(tally_device_close(sim));
}

#define ON_HANDLES(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_HANDLES(many_blocks_fit_in_few_regions_and_handle_0_is_valid),
        ON_HANDLES(the_bounds_on_regions_are_never_put_to_the_driver),
        ON_HANDLES(an_aligned_block_has_an_aligned_offset),
        cmocka_unit_test(with_offsets_handles_have_virtual_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
