/* Records a long run on the simulated device: `long-trace FILE EVENTS [fail]`. It holds weights,
 * makes and frees activations of changing sizes from a thousand stacks, and leaks 1 MiB in each
 * step. With `fail`, it ends with a request for the whole device. */
#include <tallyheap/events.h>
#include <tallyheap/sim.h>

#include <stdio.h>
#include <stdlib.h>

enum { WEIGHTS = 20000, ACTIVATIONS = 5000, LINES = 1000, DEPTH = 24, LEAKING_LINE = LINES + 1 };

static uint64_t current_line;

static uint64_t give_stack(tally_frame *frames, uint64_t capacity) {
    uint64_t depth = 0;
    for (; depth < DEPTH && depth < capacity; depth++)
        frames[depth] =
            (tally_frame){"model.py", "forward", (current_line >> depth) + depth * LINES};
    return depth;
}

static void check(tally_status status) {
    if (status == TALLY_OK)
        return;
    fprintf(stderr, "long-trace: %s\n", tally_last_error());
    exit(EXIT_FAILURE);
}

static void *allocate_at(tally_allocator *pool, uint64_t line, uint64_t size) {
    void *block = NULL;
    current_line = line;
    check(tally_alloc(pool, size, 0, NULL, &block));
    return block;
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4)
        return 2;
    static void *activations[ACTIVATIONS];
    tally_device device = 0;
    tally_allocator *pool = NULL;
    check(tally_sim_open(argc == 4 ? "capacity:8GiB" : "capacity:1024GiB", &device));
    check(tally_default_allocator(device, &pool));
    check(tally_set_stack_callback(give_stack));
    check(tally_record_start(argv[1], NULL));
    for (uint64_t i = 0; i < WEIGHTS; i++)
        allocate_at(pool, 1 + i % LINES, 4096 * (1 + i % 64));
    for (long long step = 0; step * 2 * ACTIVATIONS < strtoll(argv[2], NULL, 10); step++) {
        for (uint64_t i = 0; i < ACTIVATIONS; i++)
            activations[i] = allocate_at(pool, 1 + i % LINES,
                                         (1 + i % 97) * (1000 + (uint64_t)step * 7919 % 4000));
        allocate_at(pool, LEAKING_LINE, 1 << 20);
        for (size_t i = ACTIVATIONS; i-- > 0;)
            check(tally_free(pool, activations[i]));
        check(tally_step(0));
    }
    void *whole = NULL;
    if (argc == 4 && tally_alloc(pool, UINT64_C(8) << 30, 0, NULL, &whole) == TALLY_OK)
        return EXIT_FAILURE;
    check(tally_record_stop());
    return 0;
}
