/* One set of books, read as XLA, PyTorch and Torch-FL each expect, on a simulated device. */
#include <inttypes.h>
#include <stdio.h>
#include <tallyheap/sim.h>
#include <tallyheap/views.h>

static void show(const char *view, const char *key, int64_t value) {
    printf("%-9s %-28s %12" PRId64 "\n", view, key, value);
}

int main(void) {
    tally_device device = 0;
    tally_allocator *heap = NULL;
    void *buffer = NULL;
    tally_xla_stats xla;
    tally_torch_stats torch = TALLY_INIT(tally_torch_stats);
    tally_torch_fl_stats torch_fl = TALLY_INIT(tally_torch_fl_stats);
    if (tally_sim_open("capacity:16GiB", &device) || tally_default_allocator(device, &heap) ||
        tally_alloc(heap, 1000 * sizeof(float), 0, NULL, &buffer) ||
        tally_get_xla_stats(heap, &xla) || tally_get_torch_stats(heap, &torch) ||
        tally_get_torch_fl_stats(heap, &torch_fl) || tally_free(heap, buffer) ||
        tally_device_close(device)) {
        fprintf(stderr, "%s\n", tally_last_error());
        return 1;
    }
    show("XLA", "bytes_in_use", xla.bytes_in_use);
    if (xla.bytes_limit != TALLY_UNSET)
        show("XLA", "bytes_limit", xla.bytes_limit);
    show("PyTorch", "requested_bytes.all.current", torch.requested_bytes.all.current);
    show("PyTorch", "allocated_bytes.all.peak", torch.allocated_bytes.all.peak);
    show("Torch-FL", "reserved_bytes", torch_fl.reserved_bytes);
    return 0;
}
