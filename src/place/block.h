/* One range of addresses. A region's blocks form a ring in address order, closed by an edge. */
#ifndef TH_PLACE_BLOCK_H
#define TH_PLACE_BLOCK_H

#include "base/lookup.h"
#include "base/spans.h"

typedef enum th_block_state {
    TH_BLOCK_FREE,
    TH_BLOCK_CLAIMED, /* taken from the index, and not yet handed out */
    TH_BLOCK_LIVE,
    TH_BLOCK_PENDING,
    TH_BLOCK_EDGE
} th_block_state;

/* Every region starts with this. Among free blocks of one size, the lower rank comes first. */
typedef struct th_ranked {
    uint64_t rank;
} th_ranked;

typedef struct th_block th_block;
struct th_block {
    union {
        th_entry entry; /* while live */
        struct {
            uint64_t address;
            th_block **slot; /* while free: the pointer through which the index reaches it */
        };
    };
    uint64_t size;
    th_block *before, *after;
    struct th_region *region;
    uint8_t state;
    uint8_t flags; /* the pool's TH_BLOCK_ flags; meaningless while free */
    uint16_t bin;
    uint32_t tag;
    union {
        struct {
            th_block *left, *right;
            uint64_t freed_at; /* the latest stamp of the blocks merged into it */
            uint64_t ready;    /* so many leading bytes can be handed out with no further work */
        } free;
        struct {
            uint64_t requested;
            struct th_use *uses; /* while live */
            uint64_t waits;      /* while pending */
        } used;
    };
};

static inline th_span th_block_span(const th_block *block) {
    return (th_span){block->address, block->size};
}

static inline bool th_block_fills_region(const th_block *block) {
    return block->before == block->after && block->before->state == TH_BLOCK_EDGE;
}

#endif
