/* Encodes records into the chunks of a trace file, in memory. */
#ifndef TH_OBSERVE_RECORD_CHUNKS_H
#define TH_OBSERVE_RECORD_CHUNKS_H

#include "base/array.h"
#include "observe/trace_format.h"

enum { TH_RECORD_MAX_FIELDS = 16 };

/* Where the fields lie that are changed after a record is made. */
enum {
    TH_FIELD_POOL = 0,
    TH_FIELD_ADDRESS = 1,
    TH_FIELD_COMMIT_SIZE = 1,
    TH_FIELD_FREE_FLAGS = 2,
    TH_FIELD_NEW_TAG = 2,
    TH_FIELD_ALLOC_FLAGS = 6,
    TH_FIELD_ALLOC_TAG = 7
};

/* Its time and address are absolute: the encoder makes differences of them. */
typedef struct th_record {
    uint64_t time;
    uint32_t kind, count;
    uint64_t fields[TH_RECORD_MAX_FIELDS];
} th_record;

/* Zero is empty. */
typedef struct th_chunks {
    TH_ARRAY(uint8_t) bytes;
    size_t payload_start; /* of the open chunk, or 0 if none is open */
    uint64_t time, address;
} th_chunks;

/* These three fail only for lack of host memory. */
bool th_chunks_put_header(th_chunks *chunks);
bool th_chunks_put(th_chunks *chunks, const th_record *record);
bool th_chunks_put_string(th_chunks *chunks, uint64_t id, const void *text, size_t size);
/* Closes the open chunk, so that `bytes` can be written out. */
void th_chunks_seal(th_chunks *chunks);

enum { TH_CHUNK_TARGET_SIZE = 64 * 1024 };

static inline bool th_chunks_are_full(const th_chunks *chunks) {
    return chunks->bytes.count >= TH_CHUNK_TARGET_SIZE;
}

#endif
