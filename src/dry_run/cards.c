#include "dry_run/cards.h"

#include <strings.h>

#define MIB (UINT64_C(1) << 20)

const th_gpu_card th_gpu_cards[] = {
    {"t4", "Tesla T4", 7, 5, 40, 14909 * MIB},
    {"l4", "NVIDIA L4", 8, 9, 58, 22558 * MIB},
    {"a10", "NVIDIA A10", 8, 6, 72, 22517 * MIB},
    {"4090", "NVIDIA GeForce RTX 4090", 8, 9, 128, 24176 * MIB},
    {"5090", "NVIDIA GeForce RTX 5090", 12, 0, 170, 32112 * MIB},
    {"a100-40", "NVIDIA A100-SXM4-40GB", 8, 0, 108, 40448 * MIB},
    {"a100-80", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 81049 * MIB},
    {"l40s", "NVIDIA L40S", 8, 9, 142, 45486 * MIB},
    {"h100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 81008 * MIB},
    {"h200", "NVIDIA H200", 9, 0, 132, 143156 * MIB},
    {"b200", "NVIDIA B200", 10, 0, 148, 182642 * MIB},
};
const size_t th_gpu_card_count = sizeof th_gpu_cards / sizeof *th_gpu_cards;

const th_gpu_card *th_gpu_card_find(const char *name) {
    for (size_t i = 0; i < th_gpu_card_count; i++)
        if (strcasecmp(th_gpu_cards[i].name, name) == 0)
            return &th_gpu_cards[i];
    return NULL;
}
