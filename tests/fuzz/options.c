/* The same text as every kind of options, as a size, and as a device's name. */
#include "base/size_text.h"
#include "fuzz.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallyheap/events.h>
#include <tallyheap/sim.h>

static bool is_accepted(tally_status status) {
    require(status == TALLY_OK ||
            (status == TALLY_ERROR_BAD_OPTION && tally_last_error()[0] != '\0'));
    return status == TALLY_OK;
}

static void read_as_size(const char *text) {
    uint64_t bytes = 0, again = 0;
    char digits[24];
    if (!th_parse_size(text, &bytes))
        return;
    snprintf(digits, sizeof digits, "%" PRIu64, bytes);
    require(bytes <= INT64_MAX && th_parse_size(digits, &again) && again == bytes);
    require(strlen(TH_SIZE(bytes)) > 0);
}

/* Whatever values were accepted, they must be safe to work with. */
static void allocate_on(tally_device device, const char *options) {
    tally_allocator *pool = NULL;
    void *block = NULL;
    if (!is_accepted(tally_pool_create(device, options, &pool)))
        return;
    const tally_status status = tally_alloc(pool, 3 * MIB, 0, NULL, &block);
    require(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY);
    require_ok(tally_sim_launch(device, NULL, TALLY_SIM_WRITE, block, block != NULL ? 3 * MIB : 0));
    require_ok(tally_configure(pool, options));
    require_ok(tally_free(pool, block));
    require_ok(tally_verify(pool));
    require_ok(tally_allocator_destroy(pool));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    (void)scratch_folder();
    char *text = strndup((const char *)data, size);
    require(text != NULL);
    read_as_size(text);

    tally_device device = 0, found = 0;
    const bool suits_a_device = is_accepted(tally_sim_open(text, &device));
    require_ok(suits_a_device ? TALLY_OK : tally_sim_open(NULL, &device));
    allocate_on(device, suits_a_device ? NULL : text);
    /* Other kinds would load their drivers. */
    if (strncmp(text, "sim", 3) == 0 && tally_device_find(text, &found) == TALLY_OK)
        require(found == device);
    require_ok(tally_device_close(device));

    /* A long flight asks for much memory, by design. */
    const char *last = strstr(text, "last");
    if ((last == NULL || strlen(last) < 12) &&
        is_accepted(tally_record_start(scratch_path("options.tally"), text)))
        require_ok(tally_record_stop());
    free(text);
    return 0;
}
