/* Another process's file on the board. Its first byte picks how it is written. After that come the
 * raw bytes, or records that each have a 16-bit size, and get valid checksums. */
#include "fuzz.h"
#include "ledger/board_format.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { IS_RAW = 1, IS_A_WORKER = 2, MOST_SLOTS = 8 };

static size_t seal(th_slot *slots, const uint8_t *data, size_t size, bool is_a_worker) {
    size_t count = 0;
    for (; count < MOST_SLOTS && size >= 2; count++) {
        th_board_record record;
        const size_t length = th_min(th_min(data[0] + 256U * data[1], size - 2), sizeof record);
        memset(&record, 0, sizeof record);
        memcpy(&record, data + 2, length);
        if (count == 0 && is_a_worker) {
            th_lineage own;
            th_lineage_trace(&own);
            record.process.lineage.keys[1] = own.keys[0];
        }
        th_slot_write(&slots[count], &record, sizeof record);
        data += 2 + length;
        size -= 2 + length;
    }
    return count * sizeof *slots;
}

static void check_totals(const tally_totals *totals) {
    require(totals->committed_bytes >= 0 && totals->external_bytes >= 0);
    require(totals->footprint_bytes >= totals->committed_bytes);
    require(totals->live_bytes >= 0 || totals->live_bytes == TALLY_UNSET);
    require(strlen(totals->identity) < sizeof totals->identity);
    require(strlen(totals->device) < sizeof totals->device);
    require(totals->term_count >= 0 && totals->term_count <= TALLY_MAX_TERMS);
    for (int64_t i = 0; i < totals->term_count; i++)
        require(totals->terms[i].bytes >= 0 &&
                strlen(totals->terms[i].name) < sizeof totals->terms[i].name);
}

static void check_answer(tally_status status, const tally_totals *totals) {
    if (status == TALLY_OK)
        check_totals(totals);
    else
        require(status == TALLY_ERROR_NO_WORKERS || status == TALLY_ERROR_UNKNOWN_WORKER ||
                status == TALLY_ERROR_INVALID_ARGUMENT);
}

static void check_process(void *context, const tally_process *process) {
    (void)context;
    require(strlen(process->name) < TH_PROCESS_NAME_SIZE);
    require(strlen(process->command) < TH_COMMAND_SIZE);
    for (int64_t i = 0; i < process->device_count; i++) {
        const char *identity = process->devices[i]->identity;
        tally_totals totals = TALLY_INIT(tally_totals);
        check_totals(process->devices[i]);
        check_answer(tally_sum_worker_totals(identity, &totals), &totals);
        check_answer(tally_get_worker_totals(identity, process->worker_id, &totals), &totals);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    static th_slot slots[MOST_SLOTS];
    memset(slots, 0, sizeof slots);
    char name[64];
    snprintf(name, sizeof name, TH_BOARD_PREFIX "%u-1-fuzz.board", geteuid());
    const char *path =
        data[0] & IS_RAW
            ? scratch_file(name, data + 1, size - 1)
            : scratch_file(name, slots, seal(slots, data + 1, size - 1, data[0] & IS_A_WORKER));
    const int alive = open(path, O_RDONLY);
    require(alive >= 0 && flock(alive, LOCK_EX) == 0);
    require_ok(
        tally_visit_processes(TALLY_RELATION_WORKERS | TALLY_RELATION_OTHERS, check_process, NULL));
    tally_budget budget = TALLY_INIT(tally_budget);
    require_ok(tally_get_budget(TALLY_CPU, GIB, 0, &budget));
    require(budget.available_bytes >= 0 && budget.available_bytes <= GIB &&
            budget.footprint_bytes >= 0);
    close(alive);
    return 0;
}
