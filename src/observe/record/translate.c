#include "observe/record/translate.h"

#include "base/launch.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

_Static_assert((int)TH_RECORD_IS_EARLIER == TALLY_EVENT_IS_EARLIER &&
                   (int)TH_RECORD_IS_PENDING == TALLY_EVENT_IS_PENDING &&
                   (int)TH_RECORD_IS_SEGMENT == TALLY_EVENT_IS_SEGMENT &&
                   (int)TH_RECORD_IS_AUTOMATIC == TALLY_EVENT_IS_AUTOMATIC,
               "flags pass from events to records unchanged");

/* Leaves the other fields as they are, which is much faster than clearing them. */
#define FILL(record, ...)                                                                          \
    do {                                                                                           \
        const uint64_t values[] = {__VA_ARGS__};                                                   \
        (record)->count = TH_COUNT(values);                                                        \
        memcpy((record)->fields, values, sizeof values);                                           \
    } while (0)

static uint64_t plus_one_if_set(int64_t value) {
    return value != TALLY_UNSET ? (uint64_t)value + 1 : 0;
}

static void fill_oom(th_record *record, const tally_event *event, const th_site *site) {
    const tally_oom *oom = event->oom;
    FILL(record, event->pool, site->stack, th_address_of(event->stream), (uint64_t)oom->verdict,
         (uint64_t)oom->request_bytes, (uint64_t)oom->allocated_bytes, (uint64_t)oom->pending_bytes,
         (uint64_t)oom->cached_bytes, (uint64_t)oom->committed_bytes,
         (uint64_t)oom->largest_free_bytes, plus_one_if_set(oom->limit_bytes),
         plus_one_if_set(oom->device_free_bytes), plus_one_if_set(oom->device_total_bytes),
         site->kind, site->phase, site->module);
}

bool th_record_event(th_record *record, const tally_event *event, const th_site *site,
                     th_names *names) {
    static const uint8_t kinds[] = {
        [TALLY_EVENT_OPEN] = TH_RECORD_OPEN,         [TALLY_EVENT_CLOSE] = TH_RECORD_CLOSE,
        [TALLY_EVENT_RESERVE] = TH_RECORD_RESERVE,   [TALLY_EVENT_UNRESERVE] = TH_RECORD_UNRESERVE,
        [TALLY_EVENT_COMMIT] = TH_RECORD_COMMIT,     [TALLY_EVENT_RELEASE] = TH_RECORD_RELEASE,
        [TALLY_EVENT_MAP] = TH_RECORD_MAP,           [TALLY_EVENT_UNMAP] = TH_RECORD_UNMAP,
        [TALLY_EVENT_ALLOC] = TH_RECORD_ALLOC,       [TALLY_EVENT_FREE] = TH_RECORD_FREE,
        [TALLY_EVENT_REUSABLE] = TH_RECORD_REUSABLE, [TALLY_EVENT_USE] = TH_RECORD_USE,
        [TALLY_EVENT_TAG] = TH_RECORD_TAG,           [TALLY_EVENT_OOM] = TH_RECORD_OOM,
        [TALLY_EVENT_STEP] = TH_RECORD_STEP};
    if (event->kind >= TH_COUNT(kinds))
        return false;
    const uint64_t block_flags = event->flags & (TH_RECORD_IS_EARLIER | TH_RECORD_IS_PENDING);
    record->kind = kinds[event->kind];
    switch (event->kind) {
    case TALLY_EVENT_ALLOC:
        FILL(record, event->pool, event->address, event->requested, event->size - event->requested,
             site->stack, th_address_of(event->stream), block_flags,
             event->tag != NULL ? th_names_string(names, event->tag) : 0, event->private_pool,
             site->kind, site->phase, site->module);
        break;
    case TALLY_EVENT_FREE:
        FILL(record, event->pool, event->address, block_flags);
        break;
    case TALLY_EVENT_REUSABLE:
        FILL(record, event->pool, event->address);
        break;
    case TALLY_EVENT_USE:
        FILL(record, event->pool, event->address, th_address_of(event->stream));
        break;
    case TALLY_EVENT_TAG:
        FILL(record, event->pool, event->address, th_names_string(names, event->tag));
        break;
    case TALLY_EVENT_OPEN:
        FILL(record, event->pool, th_names_string(names, event->device_name), event->device >> 32,
             (uint32_t)event->device, th_names_string(names, event->tag));
        break;
    case TALLY_EVENT_CLOSE:
        FILL(record, event->pool);
        break;
    case TALLY_EVENT_COMMIT:
    case TALLY_EVENT_RELEASE:
        FILL(record, event->pool, event->size, event->flags);
        break;
    case TALLY_EVENT_OOM:
        fill_oom(record, event, site);
        break;
    case TALLY_EVENT_STEP:
        FILL(record, event->flags);
        break;
    default: /* the four kinds about ranges */
        FILL(record, event->pool, event->address, event->size,
             event->flags & (TH_RECORD_IS_EARLIER | TH_RECORD_IS_SEGMENT));
    }
    return true;
}

static uint64_t command_line(th_names *names) {
    char text[TH_STRING_MAX_SIZE];
    th_own_command_line(text, sizeof text);
    return text[0] != '\0' ? th_names_string(names, text) : 0;
}

th_record th_record_process(uint64_t stacks, uint64_t last, th_names *names) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    th_record record = {.kind = TH_RECORD_PROCESS};
    FILL(&record, (uint64_t)getpid(), (uint64_t)getppid(),
         (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec, th_own_rank_plus_one(),
         command_line(names), th_names_string(names, TALLY_VERSION), stacks, last);
    return record;
}
