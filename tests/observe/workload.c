#include "workload.h"

#include "support/random.h"

#include <tallyheap/streams.h>

static void allocate(workload *self, void **slot, tally_stream stream) {
    const int64_t size = random_below(&self->random, 3) == 0
                             ? (int64_t)random_below(&self->random, 16 * MIB) + 1
                             : random_size(&self->random, 21);
    const tally_status status = tally_alloc(self->rig->pool, (uint64_t)size, 0, stream, slot);
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        return;
    assert_ok(status);
    if (self->rig->backend != RIG_HOST)
        rig_write(self->rig, stream, *slot, size);
}

void workload_step(workload *self) {
    tally_allocator *pool = self->rig->pool;
    void **slot = &self->blocks[random_below(&self->random, COUNT_OF(self->blocks))];
    const uint64_t choice = random_below(&self->random, 100);
    tally_stream stream = stream_number(choice % 8 < 2 ? 2 + choice % 8 : 1);
    if (choice == 0) {
        assert_ok(tally_trim(pool));
    } else if (choice < 4) {
        void *scratch = NULL;
        const uint64_t size = (uint64_t)random_size(&self->random, 23);
        if (tally_workspace_acquire(pool, stream, size, &scratch) == TALLY_OK)
            assert_ok(tally_workspace_release(pool, stream));
    } else if (*slot == NULL) {
        allocate(self, slot, stream);
    } else if (choice < 20) {
        assert_ok(tally_declare_use(pool, *slot, stream));
    } else {
        free_all(pool, slot, 1);
    }
}

void workload_end(workload *self) {
    free_all(self->rig->pool, self->blocks, COUNT_OF(self->blocks));
    assert_ok(tally_trim(self->rig->pool));
}
