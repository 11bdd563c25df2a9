#include "rig.h"

#include <stdio.h>

rig rig_open(rig_backend backend, const char *sim_options, const char *pool_options) {
    rig self = {.backend = backend, .device = TALLY_CPU};
    if (backend != RIG_HOST) {
        char options[256];
        snprintf(options, sizeof options, "virtual_memory:%s%s%s",
                 backend == RIG_SIM ? "True" : "False", sim_options ? "," : "",
                 sim_options ? sim_options : "");
        assert_ok(tally_sim_open(options, &self.device));
    }
    assert_ok(tally_pool_create(self.device, pool_options, &self.pool));
    return self;
}

void rig_close(rig *self) {
    rig_verify(self);
    assert_ok(tally_trim(self->pool));
    assert_is(committed_of(self->pool), 0);
    rig_verify(self);
    assert_ok(tally_allocator_destroy(self->pool));
    if (self->backend == RIG_HOST)
        return;
    const tally_sim_report report = rig_report(self);
    assert_is(report.used_bytes, 0);
    assert_is(report.reserved_bytes, 0);
    assert_is(report.live_events, 0);
    assert_ok(tally_device_close(self->device));
}

void rig_verify(const rig *self) {
    assert_ok(tally_verify(self->pool));
    if (self->backend == RIG_HOST)
        return;
    const tally_sim_report report = rig_report(self);
    if (!self->misuse_expected) {
        assert_string_equal(report.first_misuse, "");
        assert_is(report.misuses, 0);
    }
    assert_is(committed_of(self->pool), report.used_bytes);
}

tally_sim_report rig_report(const rig *self) {
    tally_sim_report report = TALLY_INIT(tally_sim_report);
    assert_ok(tally_sim_get_report(self->device, &report));
    return report;
}

void rig_write(const rig *self, tally_stream stream, const void *block, int64_t size) {
    assert_ok(tally_sim_launch(self->device, stream, TALLY_SIM_WRITE, block, (uint64_t)size));
}

tally_stream stream_number(uintptr_t number) {
    return (tally_stream)number;
}

void *alloc_or_fail(tally_allocator *pool, int64_t size, tally_stream stream, const char *file,
                    int line) {
    void *block = NULL;
    check_status(TALLY_OK, tally_alloc(pool, (uint64_t)size, 0, stream, &block), "tally_alloc",
                 file, line);
    assert_non_null(block);
    return block;
}

void warm_cache(tally_allocator *pool, int64_t size) {
    assert_ok(tally_free(pool, must_alloc(pool, size)));
}

void free_all(tally_allocator *pool, void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_ok(tally_free(pool, blocks[i]));
        blocks[i] = NULL;
    }
}

tally_oom expect_oom(tally_allocator *pool, int64_t size, tally_stream stream, int64_t verdict) {
    void *block = NULL;
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_alloc(pool, (uint64_t)size, 0, stream, &block));
    assert_null(block);
    assert_contains(tally_last_error(), "out of memory");
    tally_oom oom = TALLY_INIT(tally_oom);
    assert_ok(tally_last_oom(&oom));
    assert_string_equal(tally_oom_verdict_name(oom.verdict), tally_oom_verdict_name(verdict));

    const tally_stats stats = stats_of(pool);
    assert_is(oom.request_bytes, size);
    assert_is(oom.allocated_bytes, stats.allocated.all.current);
    assert_is(oom.pending_bytes, stats.pending.all.current);
    assert_is(oom.cached_bytes, stats.cached.all.current);
    assert_is(oom.committed_bytes, stats.committed.all.current);
    return oom;
}

tally_stats stats_of(tally_allocator *pool) {
    tally_stats stats = TALLY_INIT(tally_stats);
    assert_ok(tally_get_stats(pool, &stats));
    return stats;
}

int64_t committed_of(tally_allocator *pool) {
    return stats_of(pool).committed.all.current;
}

bool ranges_overlap(const void *first, int64_t first_size, const void *second,
                    int64_t second_size) {
    const uintptr_t first_start = (uintptr_t)first, second_start = (uintptr_t)second;
    return first_start < second_start + (uintptr_t)second_size &&
           second_start < first_start + (uintptr_t)first_size;
}
