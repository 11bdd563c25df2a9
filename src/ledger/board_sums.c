/* A parent's questions about its workers. */
#include "ledger/board_sums.h"

#include "base/sized.h"
#include "ledger/board.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void th_sum_start(tally_totals *sum, const char *identity) {
    *sum = (tally_totals){.struct_size = sizeof *sum,
                          .peak_committed_bytes = TALLY_UNSET,
                          .peak_footprint_bytes = TALLY_UNSET,
                          .term_count = TH_TERM_KIND_COUNT,
                          .terms = {{TALLY_TERM_POOLS, 0, "pools"},
                                    {TALLY_TERM_WORKSPACES, 0, "workspaces"},
                                    {TALLY_TERM_ARENA, 0, "arenas"},
                                    {TALLY_TERM_EXTERNAL, 0, "external"}}};
    (void)snprintf(sum->identity, sizeof sum->identity, "%s", identity);
}

static void add_device(tally_totals *sum, const tally_totals *device) {
    sum->committed_bytes = th_add_bytes(sum->committed_bytes, device->committed_bytes);
    sum->external_bytes = th_add_bytes(sum->external_bytes, device->external_bytes);
    sum->footprint_bytes = th_add_bytes(sum->footprint_bytes, device->footprint_bytes);
    sum->live_bytes = th_add_known_bytes(sum->live_bytes, device->live_bytes);
    for (int64_t i = 0; i < device->term_count; i++) {
        tally_term *term = &sum->terms[device->terms[i].kind];
        term->bytes = th_add_bytes(term->bytes, device->terms[i].bytes);
    }
}

typedef struct matches {
    bool is_known; /* also if the device has been closed */
    size_t open_count;
    const tally_totals *last_open;
} matches;

static matches add_matches(tally_totals *sum, const th_board_entry *entry) {
    matches found = {0};
    for (size_t i = 0; i < entry->device_count; i++) {
        const tally_totals *device = &entry->devices[i];
        const bool is_same = strcmp(device->identity, sum->identity) == 0;
        found.is_known |= is_same;
        if (is_same && device->process_count > 0) {
            add_device(sum, device);
            found.open_count++;
            found.last_open = device;
        }
    }
    sum->process_count += found.open_count > 0;
    return found;
}

void th_sum_add(tally_totals *sum, const th_board_entry *entry) {
    (void)add_matches(sum, entry);
}

typedef struct query {
    int64_t worker_id; /* or TALLY_UNSET for the sum alone */
    bool is_device_known;
    size_t worker_count;
    tally_totals sum;
    /* The nearest worker with the id, and another that is as near. */
    tally_totals chosen;
    uint64_t chosen_depth;
    int64_t chosen_pid, rival_pid;
} query;

static tally_status consider(void *context, const th_board_entry *entry) {
    query *self = context;
    tally_totals alone;
    th_sum_start(&alone, self->sum.identity);
    const matches found = add_matches(&alone, entry);
    self->is_device_known |= found.is_known;
    if (entry->relation != TALLY_RELATION_WORKERS)
        return TALLY_OK;
    self->worker_count++;
    th_sum_add(&self->sum, entry);
    if (entry->process->worker_id != self->worker_id)
        return TALLY_OK;
    const int64_t pid = entry->process->lineage.keys[0].pid;
    if (entry->depth == self->chosen_depth) {
        self->rival_pid = pid;
    } else if (self->chosen_depth == 0 || entry->depth < self->chosen_depth) {
        self->chosen = found.open_count == 1 ? *found.last_open : alone;
        self->chosen_depth = entry->depth;
        self->chosen_pid = pid;
        self->rival_pid = 0;
    }
    return TALLY_OK;
}

static tally_status fail_no_workers(void) {
    return th_fail(TALLY_ERROR_NO_WORKERS,
                   "this process has no workers: none of its live descendants has opened a "
                   "device, committed memory or set a worker id");
}

static tally_status ask(query *self, const char *identity) {
    if (identity == NULL)
        return th_fail_null("identity");
    th_sum_start(&self->sum, identity);
    self->is_device_known = strcmp(identity, "cpu") == 0;
    TH_TRY(th_board_check());
    TH_TRY(th_board_visit(TALLY_RELATION_SELF | TALLY_RELATION_WORKERS, consider, self));
    if (self->worker_count == 0)
        return fail_no_workers();
    if (!self->is_device_known) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE,
                       "unknown device identity '%.80s': neither this process nor a worker has "
                       "opened such a device",
                       identity);
    }
    return TALLY_OK;
}

tally_status tally_sum_worker_totals(const char *identity, tally_totals *totals) {
    query self = {.worker_id = TALLY_UNSET};
    TH_TRY(ask(&self, identity));
    return th_sized_write(totals, &self.sum, sizeof self.sum, "totals");
}

tally_status tally_get_worker_totals(const char *identity, int64_t worker_id,
                                     tally_totals *totals) {
    query self = {.worker_id = worker_id};
    TH_TRY(ask(&self, identity));
    if (self.chosen_depth == 0) {
        return th_fail(TALLY_ERROR_UNKNOWN_WORKER,
                       "unknown worker id %" PRId64 ": this process has %zu live worker(s), and "
                       "none has that id. An id is the pid unless the worker has set another",
                       worker_id, self.worker_count);
    }
    if (self.rival_pid != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the worker id %" PRId64 " is ambiguous: processes %" PRId64 " and %" PRId64
                       " both have it",
                       worker_id, self.chosen_pid, self.rival_pid);
    }
    return th_sized_write(totals, &self.chosen, sizeof self.chosen, "totals");
}

typedef struct chip_sums {
    TH_ARRAY(tally_totals) chips; /* in order of identity */
    tally_totals all;
    size_t worker_count;
} chip_sums;

static tally_status list_chip(chip_sums *self, const char *identity) {
    size_t at = 0;
    while (at < self->chips.count && strcmp(self->chips.items[at].identity, identity) < 0)
        at++;
    if (at == self->chips.count || strcmp(self->chips.items[at].identity, identity) != 0) {
        TH_TRY(TH_ARRAY_RESERVE(&self->chips, self->chips.count + 1));
        tally_totals *chip = &self->chips.items[at];
        memmove(chip + 1, chip, (self->chips.count++ - at) * sizeof *chip);
        th_sum_start(chip, identity);
    }
    return TALLY_OK;
}

static tally_status add_to_chips(void *context, const th_board_entry *entry) {
    chip_sums *self = context;
    bool has_chip = false;
    for (size_t i = 0; i < entry->device_count; i++) {
        const tally_totals *device = &entry->devices[i];
        if (device->process_count > 0 && strcmp(device->identity, "cpu") != 0) {
            TH_TRY(list_chip(self, device->identity));
            add_device(&self->all, device);
            has_chip = true;
        }
    }
    for (size_t i = 0; i < self->chips.count; i++)
        th_sum_add(&self->chips.items[i], entry);
    self->all.process_count += has_chip;
    self->worker_count++;
    return TALLY_OK;
}

static tally_status sum_chips(chip_sums *self, tally_totals *sum) {
    th_sum_start(&self->all, "");
    TH_TRY(th_board_check());
    TH_TRY(th_board_visit(TALLY_RELATION_WORKERS, add_to_chips, self));
    return self->worker_count > 0 ? th_sized_write(sum, &self->all, sizeof self->all, "sum")
                                  : fail_no_workers();
}

tally_status tally_sum_worker_chips(tally_totals *sum, tally_chip_visitor visitor, void *context) {
    chip_sums self = {0};
    const tally_status status = sum_chips(&self, sum);
    for (size_t i = 0; status == TALLY_OK && visitor != NULL && i < self.chips.count; i++)
        visitor(context, &self.chips.items[i]);
    free(self.chips.items);
    return status;
}
