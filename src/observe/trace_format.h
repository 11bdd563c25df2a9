/* The constants of the trace file, for its writer and its readers. See docs/trace-format.md.
 *
 * These numbers are a promise to all later releases: add to them, and never change one. */
#ifndef TH_OBSERVE_TRACE_FORMAT_H
#define TH_OBSERVE_TRACE_FORMAT_H

#include <stdint.h>

#define TH_FILE_MAGIC "\x89TALLY\r\n"

enum {
    TH_FILE_MAGIC_SIZE = 8,
    TH_FILE_VERSION = 1,
    TH_FILE_HEADER_SIZE = 16,  /* magic, u32 version, u32 header size */
    TH_CHUNK_HEADER_SIZE = 12, /* u32 type, u32 payload size, u32 Adler-32 of the payload */
    TH_CHUNK_RECORDS = 1,
    TH_CHUNK_MAX_PAYLOAD = 1 << 20,
    TH_STRING_MAX_SIZE = 4096,
    TH_VARINT_MAX_SIZE = 10
};

/* The fields of each kind, in order. Those from TH_RECORD_FIRST_TIMED on start with a time. */
typedef enum th_record_kind {
    TH_RECORD_PROCESS = 1, /* pid, parent pid, start, rank + 1, command, release, stacks, last */
    TH_RECORD_STRING = 2,  /* id, byte count, bytes */
    TH_RECORD_STACK = 3,   /* id, caller, file, function, line, offset */

    TH_RECORD_FIRST_TIMED = 64,
    /* pool, hop, requested, rounding, stack, stream, flags, tag, private, kind, phase, module */
    TH_RECORD_ALLOC = 64,
    TH_RECORD_FREE = 65,      /* pool, hop, flags */
    TH_RECORD_REUSABLE = 66,  /* pool, address */
    TH_RECORD_USE = 67,       /* pool, address, stream */
    TH_RECORD_TAG = 68,       /* pool, address, tag */
    TH_RECORD_OPEN = 69,      /* pool, device name, device kind, device index, observed */
    TH_RECORD_CLOSE = 70,     /* pool */
    TH_RECORD_RESERVE = 71,   /* pool, address, size, flags */
    TH_RECORD_UNRESERVE = 72, /* the same */
    TH_RECORD_MAP = 73,       /* the same */
    TH_RECORD_UNMAP = 74,     /* the same */
    TH_RECORD_COMMIT = 75,    /* pool, size, flags */
    TH_RECORD_RELEASE = 76,   /* the same */
    /* pool, stack, stream, verdict, request, allocated, pending, cached, committed, largest free,
     * limit + 1, device free + 1, device total + 1, kind, phase, module */
    TH_RECORD_OOM = 77,
    TH_RECORD_STEP = 78,    /* flags */
    TH_RECORD_DROPPED = 79, /* events, steps */
    TH_RECORD_END = 80,     /* reason */
    TH_RECORD_LABEL = 81,   /* device name, address, kind, module, size */
    TH_RECORD_KEEPER = 82   /* description, address */
} th_record_kind;

enum {
    TH_RECORD_IS_EARLIER = 1 << 0,
    TH_RECORD_IS_PENDING = 1 << 1,
    TH_RECORD_IS_SEGMENT = 1 << 2,
    TH_RECORD_IS_AUTOMATIC = 1 << 3
};

enum { TH_STACKS_NONE = 0, TH_STACKS_AUTO = 1, TH_STACKS_NATIVE = 2 };

enum { TH_END_STOPPED = 0, TH_END_EXIT = 1, TH_END_OUT_OF_MEMORY = 2 };

/* A hop is the signed distance between two addresses, folded so that short ones are small. */
static inline uint64_t th_hop_between(uint64_t from, uint64_t to) {
    const uint64_t distance = to - from;
    return (distance << 1) ^ (0 - (distance >> 63));
}

static inline uint64_t th_hop_apply(uint64_t from, uint64_t hop) {
    return from + ((hop >> 1) ^ (0 - (hop & 1)));
}

#endif
