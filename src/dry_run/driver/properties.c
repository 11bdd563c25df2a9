#include "dry_run/driver/properties.h"

#include "dry_run/driver/api.h"
#include "dry_run/driver/attributes.h"
#include "dry_run/driver/unknown.h"
#include "dry_run/order.h"

#include <stdlib.h>

enum { KIB = 1 << 10, WARP = 32, REGISTERS = 32, LAST_KERNEL_ATTRIBUTE = 15 };

/* For each multiprocessor. From the table of technical specifications in CUDA's programming guide;
 * a test compares them with cuda_occupancy.h. */
typedef struct architecture {
    int capability, threads, blocks, shared_kib;
} architecture;

static const architecture architectures[] = {
    {70, 2048, 32, 96},   {75, 1024, 16, 64},   {80, 2048, 32, 164},
    {86, 1536, 16, 100},  {89, 1536, 24, 100},  {90, 2048, 32, 228},
    {100, 2048, 32, 228}, {103, 2048, 32, 228}, {120, 1536, 24, 100},
};

/* What differs between the cards of one architecture. A card takes the row that is nearest in
 * multiprocessors. The clocks and the bus are nominal, and only estimates of speed read them. */
typedef struct chip {
    int capability, multiprocessors, l2_mib, clock_mhz, memory_mhz, bus_bits;
} chip;

static const chip chips[] = {
    {70, 80, 6, 1530, 877, 4096},      {75, 40, 4, 1590, 5001, 256},
    {80, 108, 40, 1410, 1593, 5120},   {86, 72, 6, 1695, 6251, 384},
    {89, 58, 48, 2040, 6251, 192},     {89, 128, 72, 2520, 10501, 384},
    {89, 142, 96, 2520, 9001, 384},    {90, 132, 50, 1980, 2619, 5120},
    {100, 148, 126, 1965, 3996, 7680}, {120, 170, 96, 2407, 14001, 512},
};

static int capability_of(const th_gpu_card *card) {
    return card->major * 10 + card->minor;
}

static const architecture *architecture_of(const th_gpu_card *card) {
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++)
        if (architectures[i].capability == capability_of(card))
            return &architectures[i];
    th_dry_stop("The stand-in GPU does not know this card's compute capability.");
}

static int distance(const chip *row, const th_gpu_card *card) {
    return abs(row->capability - capability_of(card)) * KIB +
           abs(row->multiprocessors - card->multiprocessors);
}

static const chip *chip_of(const th_gpu_card *card) {
    const chip *nearest = chips;
    for (size_t i = 1; i < sizeof chips / sizeof *chips; i++)
        if (distance(&chips[i], card) < distance(nearest, card))
            nearest = &chips[i];
    return nearest;
}

static int reserved_shared_bytes(const th_gpu_card *card) {
    return card->major >= 8 ? KIB : 0;
}

bool th_gpu_attribute(const th_gpu_card *card, int attribute, int *value) {
    const architecture *sm = architecture_of(card);
    const chip *die = chip_of(card);
    const int reserved = reserved_shared_bytes(card);
#define ROW(name, number, expression) {number, expression},
    const struct { int attribute, value; } rows[] = {TH_GPU_ATTRIBUTES(ROW)};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (rows[i].attribute == attribute) {
            *value = rows[i].value;
            return true;
        }
    return false;
}

int th_gpu_kernel_attribute(const th_gpu_card *card, int attribute) {
    switch (attribute) {
    case TH_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case TH_CU_FUNC_ATTRIBUTE_NUM_REGS:
        return REGISTERS;
    case TH_CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case TH_CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return capability_of(card);
    case TH_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return 48 * KIB;
    default:
        if (attribute < 0 || attribute > LAST_KERNEL_ATTRIBUTE)
            th_dry_stop_at_argument("cuFuncGetAttribute", attribute);
        return 0; /* no static memory, and no wishes about caches or clusters */
    }
}

int th_gpu_resident_blocks(const th_gpu_card *card, int threads, size_t shared_bytes) {
    const architecture *sm = architecture_of(card);
    if (threads <= 0 || threads > 1024)
        return 0;
    const size_t unit = card->major >= 8 ? 128 : 256;
    const size_t shared =
        (shared_bytes + (size_t)reserved_shared_bytes(card) + unit - 1) / unit * unit;
    const int by_threads = sm->threads / WARP / ((threads + WARP - 1) / WARP);
    const int by_shared = shared > 0 ? (int)((size_t)sm->shared_kib * KIB / shared) : sm->blocks;
    const int blocks = by_threads < by_shared ? by_threads : by_shared;
    return blocks < sm->blocks ? blocks : sm->blocks;
}
