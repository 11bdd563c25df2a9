/* The GPUs that a dry run can stand in for. docs/dry-run.md names the source of each figure. */
#ifndef TH_DRY_RUN_CARDS_H
#define TH_DRY_RUN_CARDS_H

#include <stddef.h>
#include <stdint.h>

typedef struct th_gpu_card {
    const char *name;         /* for --gpu */
    const char *product_name; /* as the driver gives it */
    int major, minor;         /* the compute capability */
    int multiprocessors;
    uint64_t capacity; /* totalGlobalMem, which is less than the card's nominal size */
} th_gpu_card;

extern const th_gpu_card th_gpu_cards[];
extern const size_t th_gpu_card_count;

/* Case does not matter. NULL if there is none. */
const th_gpu_card *th_gpu_card_find(const char *name);

#endif
