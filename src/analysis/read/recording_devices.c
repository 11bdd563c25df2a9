#include "analysis/read/recording_devices.h"

#include "analysis/read/recording_source.h"

/* True if the recording has its end. What is cut off may be all that a device did. */
static bool gather(th_records *records, th_trace_names *devices) {
    enum { STRING_ID = 0, OPEN_NAME = 1 };
    th_trace_names strings = {0};
    th_key_map text_of_string = {0}, unlisted_pools = {0};
    const th_record *record = &records->record;
    const uint64_t *fields = record->fields;
    bool has_end = false;
    while (th_records_next(records)) {
        has_end |= record->kind == TH_RECORD_END;
        if (record->kind == TH_RECORD_STRING) {
            th_key_map_set(&text_of_string, fields[STRING_ID],
                           th_names_add_text(&strings, record->text));
        } else if (record->kind == TH_RECORD_OPEN) {
            th_key_map_set(&unlisted_pools, fields[TH_AT_POOL],
                           th_key_map_get(&text_of_string, fields[OPEN_NAME]));
        } else if (record->kind == TH_RECORD_ALLOC &&
                   !(fields[TH_ALLOC_FLAGS] & TH_RECORD_IS_EARLIER)) {
            size_t name = th_key_map_take(&unlisted_pools, fields[TH_AT_POOL]);
            if (name && name <= strings.texts.count)
                th_names_add_text(devices, th_slice_of(th_names_text(&strings, (uint32_t)name)));
        }
    }
    th_key_map_release(&unlisted_pools);
    th_key_map_release(&text_of_string);
    th_names_release(&strings);
    return has_end;
}

bool th_read_allocating_devices(const char *path, th_trace_names *devices, th_message *error) {
    th_records records;
    *devices = (th_trace_names){0};
    if (!th_records_find(path, &records, error))
        return false;
    bool done = th_records_open(&records, error) &&
                (gather(&records, devices) ||
                 th_refuse(error, "the trace is cut off or damaged, so what it added is unknown"));
    th_records_close(&records);
    return done;
}
