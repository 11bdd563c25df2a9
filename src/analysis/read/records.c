#include "analysis/read/records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* False if the file ends first. `size` is at most TH_CHUNK_MAX_PAYLOAD. */
static bool read_at(th_records *records, uint64_t offset, size_t size, th_slice *bytes) {
    if (offset > records->size || size > records->size - offset)
        return false;
    if (records->file < 0) {
        *bytes = (th_slice){records->content.items + offset, size};
        return true;
    }
    *bytes = (th_slice){records->buffer, 0};
    while (bytes->size < size) {
        ssize_t count = pread(records->file, records->buffer + bytes->size, size - bytes->size,
                              (off_t)(offset + bytes->size));
        if (count <= 0)
            return false;
        bytes->size += (size_t)count;
    }
    return true;
}

static uint32_t word_at(th_slice bytes, size_t offset) {
    return (uint32_t)th_little_endian((th_slice){bytes.data + offset, sizeof(uint32_t)});
}

bool th_records_find(const char *path, th_records *records, th_message *error) {
    static const char not_plain[] = "it is not a tallyheap recording in a plain, uncompressed file";
    struct stat facts;
    /* A pipe is not even opened, since its writer would take that for the reader. */
    if (stat(path, &facts) != 0)
        return th_refuse(error, "%s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return th_refuse(error, not_plain);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return th_refuse(error, "%s", strerror(errno));
    char start[TH_FILE_MAGIC_SIZE];
    if (read(file, start, sizeof start) != sizeof start ||
        memcmp(start, TH_FILE_MAGIC, sizeof start) != 0) {
        close(file);
        return th_refuse(error, not_plain);
    }
    *records = (th_records){.file = file, .size = (uint64_t)facts.st_size};
    return true;
}

bool th_records_open(th_records *records, th_message *error) {
    records->buffer = th_resize(NULL, TH_CHUNK_MAX_PAYLOAD, 1);
    th_slice header;
    if (!read_at(records, 0, TH_FILE_HEADER_SIZE, &header))
        return th_refuse(error, "the trace is cut off within its header");
    uint32_t version = word_at(header, TH_FILE_MAGIC_SIZE);
    records->first_offset = word_at(header, TH_FILE_MAGIC_SIZE + sizeof version);
    if (version > TH_FILE_VERSION)
        return th_refuse(error,
                         "the trace has format version %" PRIu32 ", and this release reads up "
                         "to version %d; use a newer tallyheap",
                         version, TH_FILE_VERSION);
    th_records_rewind(records);
    return (version && records->first_offset >= TH_FILE_HEADER_SIZE) ||
           th_refuse(error, "the trace's header is damaged");
}

void th_records_rewind(th_records *records) {
    records->next_offset = records->first_offset;
    records->rest.size = 0;
    records->record.number = 0;
}

static bool stop(th_records *records, th_records_end end) {
    records->end = end;
    return false;
}

static bool load_chunk(th_records *records) {
    th_slice header, payload;
    records->chunk_offset = records->next_offset;
    if (records->next_offset == records->size)
        return stop(records, TH_RECORDS_WHOLE);
    if (!read_at(records, records->next_offset, TH_CHUNK_HEADER_SIZE, &header))
        return stop(records, TH_RECORDS_CUT);
    uint32_t type = word_at(header, 0), size = word_at(header, 4), checksum = word_at(header, 8);
    if (size > TH_CHUNK_MAX_PAYLOAD)
        return stop(records, TH_RECORDS_BAD_CHECKSUM);
    if (!read_at(records, records->next_offset + TH_CHUNK_HEADER_SIZE, size, &payload))
        return stop(records, TH_RECORDS_CUT);
    if (adler32(1, (const Bytef *)payload.data, size) != checksum)
        return stop(records, TH_RECORDS_BAD_CHECKSUM);
    records->next_offset += TH_CHUNK_HEADER_SIZE + size;
    records->rest = type == TH_CHUNK_RECORDS ? payload : TH_SLICE("");
    records->record.time_ns = records->address = 0;
    return true;
}

TH_INLINE bool take_varint(th_slice *bytes, uint64_t *number) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes->size && i < TH_VARINT_MAX_SIZE; i++) {
        value |= (uint64_t)(bytes->data[i] & 0x7f) << (7 * i);
        if (!(bytes->data[i] & 0x80)) {
            *number = value;
            *bytes = th_slice_after(*bytes, i + 1);
            return true;
        }
    }
    return false;
}

static bool read_body(th_records *records, th_slice body) {
    th_record *record = &records->record;
    uint64_t elapsed = 0;
    if (record->kind >= TH_RECORD_FIRST_TIMED && body.size && !take_varint(&body, &elapsed))
        return false;
    record->time_ns += elapsed;
    memset(record->fields, 0, sizeof record->fields);
    bool is_known = record->kind <= TH_RECORD_STACK || (record->kind >= TH_RECORD_FIRST_TIMED &&
                                                        (int)record->kind <= TH_RECORD_LAST_KNOWN);
    size_t wanted = record->kind == TH_RECORD_STRING ? 2 : is_known ? TH_RECORD_MAX_FIELDS : 0;
    for (size_t i = 0; i < wanted && body.size; i++)
        if (!take_varint(&body, &record->fields[i]))
            return false;
    if (record->kind == TH_RECORD_ALLOC || record->kind == TH_RECORD_FREE)
        record->fields[1] = records->address = th_hop_apply(records->address, record->fields[1]);
    record->text = (th_slice){body.data, record->fields[1]};
    return record->kind != TH_RECORD_STRING || record->text.size <= body.size;
}

bool th_records_next(th_records *records) {
    while (!records->rest.size)
        if (!load_chunk(records))
            return false;
    th_slice rest = th_slice_after(records->rest, 1);
    uint64_t size;
    records->record.kind = (uint8_t)records->rest.data[0];
    records->record.number++;
    if (!take_varint(&rest, &size) || size > rest.size ||
        !read_body(records, (th_slice){rest.data, size}))
        return stop(records, TH_RECORDS_MALFORMED);
    records->rest = th_slice_after(rest, size);
    return true;
}

void th_records_close(th_records *records) {
    if (records->file >= 0)
        close(records->file);
    free(records->content.items);
    free(records->buffer);
}
