#include "cli/dry_watch.h"

#include "analysis/render/text_parts.h"
#include "cli/descendants.h"

#include <tallyheap/totals.h>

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
