#include "observe/tools/tools.h"

#include <string.h>

/* In the order in which `auto` looks for them. */
static const struct {
    const char *name;
    bool (*open)(th_annotation *annotation, bool is_asked_for);
} device_tools[] = {{"msmemscope", th_msmemscope_open},
                    {"msmemscope-steps", th_msmemscope_steps_open},
                    {"mstx", th_mstx_open},
                    {"nvtx", th_nvtx_open}};

tally_status th_annotation_check(const char *choice) {
    bool is_known = strcmp(choice, "auto") == 0 || strcmp(choice, "none") == 0;
    for (size_t i = 0; i < TH_COUNT(device_tools); i++)
        is_known |= strcmp(choice, device_tools[i].name) == 0;
    return is_known ? TALLY_OK
                    : th_fail(TALLY_ERROR_BAD_OPTION,
                              "bad value '%s' for annotate; expected auto, none, nvtx, mstx, "
                              "msmemscope or msmemscope-steps",
                              choice);
}

void th_annotation_open(th_annotation *annotation, const char *choice, tally_device device,
                        bool is_host_memory) {
    *annotation = (th_annotation){0};
    if (strcmp(choice, "none") == 0)
        return;
    if (device == TALLY_CPU)
        (void)th_sanitizers_open(annotation);
    /* A device's tool would add host memory to the totals of the device with the same index. */
    for (size_t i = 0; i < TH_COUNT(device_tools) && !is_host_memory; i++) {
        const bool is_asked_for = strcmp(choice, device_tools[i].name) == 0;
        if ((is_asked_for || strcmp(choice, "auto") == 0) &&
            device_tools[i].open(annotation, is_asked_for))
            return;
    }
}

void th_annotation_close(th_annotation *annotation) {
    th_heaps_destroy(&annotation->heaps);
    *annotation = (th_annotation){0};
}
