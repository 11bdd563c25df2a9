#include "cli/dry_watch.h"

#include "analysis/render/text_parts.h"
#include "cli/descendants.h"
#include "cli/dry_folder.h"
#include "dry_run/order.h"

#include <tallyheap/totals.h>

#include <unistd.h>

bool th_dry_has_host_memory(uint64_t limit, th_message *reason) {
    tally_budget host = TALLY_INIT(tally_budget);
    bool is_short =
        tally_get_budget(TALLY_CPU, TALLY_UNSET, 0, &host) == TALLY_OK &&
        host.device_free_bytes >= 0 &&
        (uint64_t)host.device_free_bytes < th_min((uint64_t)host.capacity_bytes / 16, TH_GIB);
    uint64_t used = is_short || limit ? th_descendants_memory() : 0;
    if (is_short && used > (uint64_t)host.device_free_bytes)
        *reason =
            th_message_of("host memory ran short: the program held %s, and %s were left. %s",
                          TH_SIZE(used), TH_SIZE(host.device_free_bytes), TH_DRY_ON_HOST_MEMORY);
    else if (limit && used > limit)
        *reason = th_message_of("host memory ran short: the program held %s, over --host-limit. %s",
                                TH_SIZE(used), TH_DRY_ON_HOST_MEMORY);
    else
        return true;
    return false;
}

/* A process that begins later shows that the program has gone on. */
static bool is_cut_short(const char *folder) {
    FILE *notes = fopen(th_dry_name_in(folder, TH_DRY_NOTES_FILE).text, "re");
    bool is_cut = false;
    for (char kind[16]; notes && fscanf(notes, "%15s%*[^\n]", kind) == 1;)
        is_cut = strcmp(kind, TH_DRY_LAST_STEP) == 0 || strcmp(kind, TH_DRY_STOP) == 0 ||
                 (is_cut && strcmp(kind, TH_DRY_BEGIN) != 0);
    if (notes)
        fclose(notes);
    return is_cut;
}

bool th_dry_waits_in_vain(th_dry_rest *rest, const char *folder) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (now.tv_sec == rest->checked)
        return false;
    /* A program that was suspended together with us has not been waiting. */
    const bool was_watched = now.tv_sec - rest->checked <= 2, is_cut = is_cut_short(folder);
    const uint64_t ticks = is_cut ? th_descendants_ticks() : 0;
    const uint64_t polling = (uint64_t)sysconf(_SC_CLK_TCK) / 5;
    if (!is_cut || !was_watched || ticks < rest->ticks || ticks > rest->ticks + polling)
        *rest = (th_dry_rest){.since = now.tv_sec, .ticks = ticks};
    rest->checked = now.tv_sec;
    return now.tv_sec - rest->since > TH_DRY_PATIENCE_SECONDS;
}
