#include "ledger/board_reader.h"

#include "ledger/board.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Both copies of a slot are torn only if the writer gets to both during one read. */
enum { READ_ATTEMPTS = 32 };

typedef struct reader {
    uint64_t relations;
    th_entry_visitor visit;
    void *context;
    th_own_entry own;
    int64_t silent_pid; /* of a process that was asked for and has only a notice, or 0 */
    TH_ARRAY(th_slot) slots;
    TH_ARRAY(tally_totals) devices;
} reader;

static bool read_slots(int descriptor, th_slot *slots, size_t first, size_t count) {
    const size_t size = count * sizeof *slots;
    return pread(descriptor, &slots[first], size, (off_t)(first * sizeof *slots)) == (ssize_t)size;
}

static th_board_record *whole_record(int descriptor, th_slot *slots, size_t index) {
    th_board_record *record = th_slot_newest(&slots[index]);
    for (int i = 1; record == NULL && i < READ_ATTEMPTS && read_slots(descriptor, slots, index, 1);
         i++)
        record = th_slot_newest(&slots[index]);
    return record;
}

static void heed_notice(reader *self, int64_t pid) {
    const th_process_key *own = &self->own.process.lineage.keys[0];
    const uint64_t relation =
        th_is_descendant(pid, own) ? TALLY_RELATION_WORKERS : TALLY_RELATION_OTHERS;
    if (pid != own->pid && (relation & self->relations) != 0)
        self->silent_pid = pid;
}

static tally_status read_file(void *context, const char *name, int descriptor, size_t slot_count) {
    reader *self = context;
    const int64_t silent_pid = th_board_notice_pid(name);
    if (silent_pid != 0) {
        heed_notice(self, silent_pid);
        return TALLY_OK;
    }
    if (slot_count == 0 || strcmp(name, self->own.file_name) == 0)
        return TALLY_OK;
    TH_TRY(TH_ARRAY_RESERVE(&self->slots, slot_count));
    TH_TRY(TH_ARRAY_RESERVE(&self->devices, slot_count));
    th_slot *slots = self->slots.items;
    th_board_record *first =
        read_slots(descriptor, slots, 0, slot_count) ? whole_record(descriptor, slots, 0) : NULL;
    if (first == NULL)
        return TALLY_OK;
    first->process.name[sizeof first->process.name - 1] = '\0';
    first->process.command[sizeof first->process.command - 1] = '\0';
    th_board_entry entry = {
        .process = &first->process,
        .depth = th_lineage_depth(&first->process.lineage, &self->own.process.lineage.keys[0]),
        .devices = self->devices.items};
    entry.relation = entry.depth > 0 ? TALLY_RELATION_WORKERS : TALLY_RELATION_OTHERS;
    if ((entry.relation & self->relations) == 0)
        return TALLY_OK;
    tally_totals *device = NULL; /* that of the slot before */
    for (size_t index = 1; index < slot_count; index++) {
        th_board_record *record = whole_record(descriptor, slots, index);
        if (record != NULL && device != NULL && th_board_record_marks_live(record))
            device->live_bytes = th_live_table_read(th_slot_live(&slots[index]));
        device = NULL;
        if (record != NULL && th_device_record_check(&record->device)) {
            device = &self->devices.items[entry.device_count++];
            th_device_record_read(&record->device, device);
        }
    }
    return self->visit(self->context, &entry);
}

static tally_status read_board(reader *self) {
    TH_TRY(th_board_read_own(&self->own));
    if (self->relations & TALLY_RELATION_SELF) {
        th_own_process_name(self->own.process.name);
        const th_board_entry entry = {.process = &self->own.process,
                                      .relation = TALLY_RELATION_SELF,
                                      .devices = self->own.devices.items,
                                      .device_count = self->own.devices.count};
        TH_TRY(self->visit(self->context, &entry));
    }
    TH_TRY(self->relations != TALLY_RELATION_SELF ? th_board_files_visit(read_file, self)
                                                  : TALLY_OK);
    if (self->silent_pid != 0) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "the board of processes is incomplete: process %" PRId64 " found no room "
                       "for its file. Make room, or name another folder in TALLYHEAP_BOARD",
                       self->silent_pid);
    }
    return TALLY_OK;
}

tally_status th_board_visit(uint64_t relations, th_entry_visitor visit, void *context) {
    reader self = {.relations = relations, .visit = visit, .context = context};
    const tally_status status = read_board(&self);
    free(self.own.devices.items);
    free(self.slots.items);
    free(self.devices.items);
    return status;
}

typedef struct tour {
    tally_process_visitor visit;
    void *context;
    TH_ARRAY(const tally_totals *) open_devices;
} tour;

static tally_status show_process(void *context, const th_board_entry *entry) {
    tour *self = context;
    TH_TRY(TH_ARRAY_RESERVE(&self->open_devices, entry->device_count));
    const uint64_t rank = entry->process->rank_plus_one - 1;
    tally_process process = {.struct_size = sizeof process,
                             .pid = entry->process->lineage.keys[0].pid,
                             .worker_id = entry->process->worker_id,
                             .relation = (int64_t)entry->relation,
                             .name = entry->process->name,
                             .devices = self->open_devices.items,
                             .rank = rank <= INT32_MAX ? (int64_t)rank : TALLY_UNSET,
                             .command = entry->process->command};
    for (size_t i = 0; i < entry->device_count; i++)
        if (entry->devices[i].process_count > 0)
            self->open_devices.items[process.device_count++] = &entry->devices[i];
    self->visit(self->context, &process);
    return TALLY_OK;
}

tally_status tally_visit_processes(uint64_t relations, tally_process_visitor visitor,
                                   void *context) {
    if (visitor == NULL)
        return th_fail_null("visitor");
    if (relations == 0 ||
        relations > (TALLY_RELATION_SELF | TALLY_RELATION_WORKERS | TALLY_RELATION_OTHERS)) {
        return th_fail(
            TALLY_ERROR_INVALID_ARGUMENT,
            "`relations` is %" PRIu64
            ": combine TALLY_RELATION_SELF, TALLY_RELATION_WORKERS and TALLY_RELATION_OTHERS",
            relations);
    }
    tour self = {.visit = visitor, .context = context};
    const tally_status status = th_board_visit(relations, show_process, &self);
    free(self.open_devices.items);
    return status;
}
