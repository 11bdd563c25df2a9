/* How much more can be committed on a device. */
#include "base/sized.h"
#include "device/device.h"
#include "ledger/board_sums.h"

#include <inttypes.h>

typedef struct holders {
    tally_totals own, workers, others;
} holders;

static tally_status add_holder(void *context, const th_board_entry *entry) {
    holders *self = context;
    th_sum_add(entry->relation == TALLY_RELATION_SELF      ? &self->own
               : entry->relation == TALLY_RELATION_WORKERS ? &self->workers
                                                           : &self->others,
               entry);
    return TALLY_OK;
}

/* Without the board, a driver's own figure still covers the other processes. */
static tally_status add_up(th_device *device, bool driver_sees_all, tally_budget *budget) {
    holders all;
    th_account_read(&device->account, &all.own);
    th_sum_start(&all.workers, all.own.identity);
    all.own = all.others = all.workers;
    TH_TRY(th_board_visit(TALLY_RELATION_SELF, add_holder, &all));
    budget->footprint_bytes = budget->own_bytes = all.own.footprint_bytes;
    budget->worker_bytes = budget->other_bytes = TALLY_UNSET;

    tally_status status = th_board_check();
    if (status == TALLY_OK)
        status = th_board_visit(TALLY_RELATION_WORKERS | TALLY_RELATION_OTHERS, add_holder, &all);
    if (status != TALLY_OK)
        return status == TALLY_ERROR_UNSUPPORTED && driver_sees_all ? TALLY_OK : status;
    budget->worker_bytes = all.workers.footprint_bytes;
    budget->other_bytes = all.others.footprint_bytes;
    budget->footprint_bytes =
        th_add_bytes(budget->own_bytes, th_add_bytes(budget->worker_bytes, budget->other_bytes));
    return TALLY_OK;
}

tally_status tally_get_budget(tally_device id, int64_t capacity, int64_t headroom,
                              tally_budget *budget) {
    if (headroom < 0 || (capacity < 0 && capacity != TALLY_UNSET)) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the %s, %" PRId64 ", is negative",
                       headroom < 0 ? "headroom" : "capacity", headroom < 0 ? headroom : capacity);
    }
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    int64_t free_bytes = 0;
    int64_t total = 0;
    th_driver_memory_info(&device->driver, &free_bytes, &total);
    if (capacity == TALLY_UNSET && total < 0) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "the driver of %s does not report its size: give a capacity", device->name);
    }
    tally_budget whole = {.capacity_bytes = capacity != TALLY_UNSET ? capacity : total,
                          .headroom_bytes = headroom,
                          .device_free_bytes = free_bytes,
                          .unexplained_bytes = TALLY_UNSET};
    const bool reports_use = free_bytes >= 0 && total >= free_bytes;
    if (reports_use && whole.capacity_bytes > total)
        whole.capacity_bytes = total;
    TH_TRY(add_up(device, reports_use, &whole));
    int64_t used = whole.footprint_bytes;
    if (reports_use) {
        whole.unexplained_bytes = total - free_bytes - whole.footprint_bytes;
        used += whole.unexplained_bytes > 0 ? whole.unexplained_bytes : 0;
    }
    const int64_t taken = th_add_bytes(used, headroom);
    whole.available_bytes = whole.capacity_bytes > taken ? whole.capacity_bytes - taken : 0;
    return th_sized_write(budget, &whole, sizeof whole, "budget");
}
