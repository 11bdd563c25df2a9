#include "observe/record/chunks.h"

#include <string.h>

/* Two bytes for the kind and the size, one more if the size is long, and the time. */
enum { LONGEST_RECORD = 3 + (1 + TH_RECORD_MAX_FIELDS) * TH_VARINT_MAX_SIZE };

static void put_u32(uint8_t *at, uint64_t value) {
    for (int i = 0; i < 4; i++)
        at[i] = (uint8_t)(value >> (8 * i));
}

TH_INLINE uint8_t *put_varint(uint8_t *at, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at = (uint8_t)value;
    return at + 1;
}

static uint32_t adler32(const uint8_t *bytes, size_t size) {
    /* 64 bits hold the sums of the largest chunk, so one division at the end is enough. */
    enum { MODULUS = 65521 };
    uint64_t low = 1;
    uint64_t high = 0;
    for (size_t i = 0; i < size; i++) {
        low += bytes[i];
        high += low;
    }
    return (uint32_t)((high % MODULUS) << 16 | (low % MODULUS));
}

void th_chunks_seal(th_chunks *chunks) {
    if (chunks->payload_start == 0)
        return;
    uint8_t *payload = chunks->bytes.items + chunks->payload_start;
    uint8_t *header = payload - TH_CHUNK_HEADER_SIZE;
    const size_t size = chunks->bytes.count - chunks->payload_start;
    put_u32(header, TH_CHUNK_RECORDS);
    put_u32(header + 4, size);
    put_u32(header + 8, adler32(payload, size));
    chunks->payload_start = 0;
}

bool th_chunks_put_header(th_chunks *chunks) {
    if (TH_ARRAY_RESERVE(&chunks->bytes, TH_FILE_HEADER_SIZE) != TALLY_OK)
        return false;
    memcpy(chunks->bytes.items, TH_FILE_MAGIC, TH_FILE_MAGIC_SIZE);
    put_u32(chunks->bytes.items + TH_FILE_MAGIC_SIZE, TH_FILE_VERSION);
    put_u32(chunks->bytes.items + TH_FILE_MAGIC_SIZE + 4, TH_FILE_HEADER_SIZE);
    chunks->bytes.count = TH_FILE_HEADER_SIZE;
    chunks->payload_start = 0;
    return true;
}

/* Where the next record goes, in an open chunk with room for `size` bytes. NULL if none. */
TH_INLINE uint8_t *make_room(th_chunks *chunks, size_t size) {
    const size_t wanted = chunks->bytes.count + TH_CHUNK_HEADER_SIZE + size;
    if (TH_UNLIKELY(wanted > chunks->bytes.capacity) &&
        TH_ARRAY_RESERVE(&chunks->bytes, wanted) != TALLY_OK)
        return NULL;
    if (TH_UNLIKELY(chunks->payload_start == 0 ||
                    chunks->bytes.count - chunks->payload_start >= TH_CHUNK_TARGET_SIZE)) {
        th_chunks_seal(chunks);
        chunks->bytes.count += TH_CHUNK_HEADER_SIZE;
        chunks->payload_start = chunks->bytes.count;
        chunks->time = chunks->address = 0;
    }
    return chunks->bytes.items + chunks->bytes.count;
}

/* The body was written two bytes into the record, on the guess that its size takes one. */
TH_INLINE void finish(th_chunks *chunks, uint8_t *start, uint32_t kind, const uint8_t *end) {
    const size_t size = (size_t)(end - start) - 2;
    if (TH_UNLIKELY(size >= 0x80))
        memmove(start + 3, start + 2, size);
    start[0] = (uint8_t)kind;
    chunks->bytes.count += (size_t)(put_varint(start + 1, size) - start) + size;
}

bool th_chunks_put(th_chunks *chunks, const th_record *record) {
    uint8_t *start = make_room(chunks, LONGEST_RECORD);
    if (start == NULL)
        return false;
    uint8_t *at = start + 2;
    if (record->kind >= TH_RECORD_FIRST_TIMED) {
        const uint64_t time = th_max(record->time, chunks->time);
        at = put_varint(at, time - chunks->time);
        chunks->time = time;
    }
    uint32_t next = 0;
    if (record->kind == TH_RECORD_ALLOC || record->kind == TH_RECORD_FREE) {
        at = put_varint(at, record->fields[TH_FIELD_POOL]);
        at = put_varint(at, th_hop_between(chunks->address, record->fields[TH_FIELD_ADDRESS]));
        chunks->address = record->fields[TH_FIELD_ADDRESS];
        next = TH_FIELD_ADDRESS + 1;
    }
    uint32_t count = record->count;
    while (count > next && record->fields[count - 1] == 0)
        count--;
    for (; next < count; next++)
        at = put_varint(at, record->fields[next]);
    finish(chunks, start, record->kind, at);
    return true;
}

bool th_chunks_put_string(th_chunks *chunks, uint64_t id, const void *text, size_t size) {
    uint8_t *start = make_room(chunks, LONGEST_RECORD + size);
    if (start == NULL)
        return false;
    uint8_t *at = put_varint(put_varint(start + 2, id), size);
    memcpy(at, text, size);
    finish(chunks, start, TH_RECORD_STRING, at + size);
    return true;
}
