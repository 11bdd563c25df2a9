/* How a runtime takes the backend into use. It fills a small device, frees every other block, and
 * runs a shader over one larger block that the allocator makes from the holes. */
#include "kernel.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCKS = 6, BLOCK_SIZE = 4 << 20, LARGE_SIZE = BLOCKS / 2 * BLOCK_SIZE };

static void must(tally_status status) {
    if (status != TALLY_OK) {
        fprintf(stderr, "use_vulkan: %s: %s\n", tally_status_name(status), tally_last_error());
        exit(1);
    }
}

/* Allocates a block whose words count up from `base`. */
static void *make_ramp(tally_allocator *heap, const kernel *shader, uint32_t size, uint32_t base) {
    void *block = NULL;
    must(tally_alloc(heap, size, 0, NULL, &block));
    const uint64_t address = (uintptr_t)block;
    must(kernel_launch(shader, NULL, (kernel_arguments){address, address, size / 4, 0, 1, base}));
    return block;
}

static int count_wrong(const tally_backend *table, void *block, uint32_t size, uint32_t base) {
    static uint32_t words[LARGE_SIZE / 4];
    must(table->read(table->context, NULL, words, (uintptr_t)block, size));
    int wrong = 0;
    for (uint32_t i = 0; i < size / 4; i++)
        wrong += words[i] != base + i;
    return wrong;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fputs("Usage: use_vulkan KERNEL.spv [DEVICE_INDEX]\n", stderr);
        return 2;
    }
    vulkan *backend = NULL;
    tally_device device = 0;
    tally_allocator *heap = NULL;
    kernel shader;
    must(vulkan_open(argc > 2 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0, BLOCKS * BLOCK_SIZE,
                     &backend));
    must(tally_device_open(vulkan_table(backend), &device));
    must(tally_default_allocator(device, &heap));
    must(kernel_load(backend, argv[1], &shader));

    void *blocks[BLOCKS];
    for (uint32_t i = 0; i < BLOCKS; i++)
        blocks[i] = make_ramp(heap, &shader, BLOCK_SIZE, i << 24);
    /* The shaders on these have not even been submitted. */
    for (uint32_t i = 0; i < BLOCKS; i += 2)
        must(tally_free(heap, blocks[i]));
    void *large = make_ramp(heap, &shader, LARGE_SIZE, BLOCKS << 24);
    must(vulkan_submit(backend, heap));

    int wrong = count_wrong(vulkan_table(backend), large, LARGE_SIZE, BLOCKS << 24);
    must(tally_free(heap, large));
    for (uint32_t i = 1; i < BLOCKS; i += 2) {
        wrong += count_wrong(vulkan_table(backend), blocks[i], BLOCK_SIZE, i << 24);
        must(tally_free(heap, blocks[i]));
    }
    tally_stats stats = TALLY_INIT(tally_stats);
    must(tally_get_stats(heap, &stats));
    printf("%d holes served %d MiB, with %" PRId64 " MiB held at most and %d words wrong\n",
           BLOCKS / 2, LARGE_SIZE >> 20, stats.committed.all.peak >> 20, wrong);

    kernel_unload(&shader);
    must(tally_device_close(device));
    return wrong > 0;
}
