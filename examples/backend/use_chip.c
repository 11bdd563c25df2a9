/* How a runtime takes a backend into use. */
#include <tallyheap/backend.h>

#include <stdio.h>

int main(void) {
    const tally_backend *backend = NULL;
    tally_device device = 0;
    void *block = NULL;
    if (tally_backend_entry(0, &backend) || tally_device_open(backend, &device) ||
        tally_default_alloc(device, 4 << 20, 0, NULL, &block) || tally_default_free(block) ||
        tally_device_close(device)) {
        fprintf(stderr, "%s\n", tally_last_error());
        return 1;
    }
    printf("%s gave a block at %p\n", backend->name, block);
    return 0;
}
