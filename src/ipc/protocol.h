/* What an importer asks of an exporter. Each question gets one answer. An importer holds a block
 * from TH_ASK_OPEN until TH_ASK_CLOSE, or until its channel closes. */
#ifndef TH_IPC_PROTOCOL_H
#define TH_IPC_PROTOCOL_H

#include "backend/driver.h"

#include <tallyheap/ipc.h>

/* "TALLYIP" and a version, which rises with any change to this file. */
#define TH_EXPORT_MAGIC UINT64_C(0x315049594c4c4154)

typedef struct th_export_name {
    uint64_t key;
    uint64_t secret[2];
} th_export_name;

/* The front of a tally_ipc_handle. */
typedef struct th_export_handle {
    uint64_t magic;
    uint64_t channel;
    th_export_name name;
    uint64_t lead; /* from the block to the caller's pointer, which a guard moves */
} th_export_handle;

enum { TH_ASK_OPEN, TH_ASK_EXTENT, TH_ASK_CLOSE };

typedef struct th_export_question {
    uint64_t kind;
    th_export_name name;
    uint64_t extent; /* counted from 0 */
} th_export_question;

typedef struct th_export_answer {
    int64_t status;
    char message[TH_MESSAGE_SIZE];
    /* To TH_ASK_OPEN, the size of all extents together. To TH_ASK_EXTENT, of that one, whose
     * descriptor comes along. */
    uint64_t size;
    /* To TH_ASK_OPEN. */
    char backend[TH_NAME_SIZE];
    uint64_t offset;       /* of the block, in its segment or its first extent */
    uint64_t extent_count; /* 0 for a segment */
    uint8_t segment[TALLY_SEGMENT_NAME_SIZE];
} th_export_answer;

#endif
