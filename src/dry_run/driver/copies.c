/* Copies and fills. Small ones are done. A large one leaves zeros, and not what was there before,
 * which could pass for a count or an index. */
#include "dry_run/driver/driver.h"

#include <string.h>

enum { LARGEST_DONE = 1 << 20, STRIDE = 4096 };

static char *bytes_at(uint64_t address) {
    return (char *)(uintptr_t)address;
}

/* Reading a fresh page commits nothing, while writing would. */
static void zero_host(uint64_t start, uint64_t size) {
    static const char zeros[STRIDE];
    while (size > 0) {
        const uint64_t to_boundary = STRIDE - start % STRIDE;
        const uint64_t step = to_boundary < size ? to_boundary : size;
        if (memcmp(bytes_at(start), zeros, step) != 0)
            memset(bytes_at(start), 0, step);
        start += step;
        size -= step;
    }
}

static void copy(const th_standin_work *work) {
    const bool is_large = work->size > LARGEST_DONE;
    if (is_large && th_standin_is_device(work->target))
        th_standin_discard(work->target, work->size);
    else if (is_large && th_standin_is_device(work->source))
        zero_host(work->target, work->size);
    else
        memmove(bytes_at(work->target), bytes_at(work->source), work->size);
}

/* The source is a pattern of four bytes. */
static void fill(const th_standin_work *work) {
    const uint32_t pattern = (uint32_t)work->source;
    if (th_standin_is_device(work->target) && (work->size > LARGEST_DONE || pattern == 0)) {
        th_standin_discard(work->target, work->size);
        return;
    }
    char *target = bytes_at(work->target);
    for (uint64_t i = 0; i < work->size; i++)
        target[i] = ((const char *)&pattern)[i % sizeof pattern];
}

static int submit(th_cu_stream stream, th_standin_work work) {
    if (work.size == 0)
        return 0;
    if (work.target == 0 || (work.run == copy && work.source == 0))
        return TH_CUDA_ERROR_INVALID_VALUE;
    return th_standin_submit(stream, work);
}

static _Thread_local int64_t next_answer = -1;

void th_standin_answer_next_read(int64_t count) {
    next_answer = count;
}

int cuMemcpyAsync(th_cu_address target, th_cu_address source, size_t size, th_cu_stream stream) {
    if (next_answer >= 0 && size > 0 && size <= sizeof next_answer &&
        th_standin_is_device(source) && !th_standin_is_device(target)) {
        memcpy(bytes_at(source), &next_answer, size); /* the low bytes come first */
        next_answer = -1;
    }
    return submit(stream, (th_standin_work){copy, target, source, size, NULL});
}

int cuMemcpyPeerAsync(th_cu_address target, th_cu_context target_context, th_cu_address source,
                      th_cu_context source_context, size_t size, th_cu_stream stream) {
    (void)target_context, (void)source_context;
    return cuMemcpyAsync(target, source, size, stream);
}

int cuMemsetD8Async(th_cu_address target, unsigned char byte, size_t size, th_cu_stream stream) {
    return submit(stream, (th_standin_work){fill, target, byte * UINT64_C(0x01010101), size, NULL});
}

int cuMemsetD32Async(th_cu_address target, unsigned word, size_t count, th_cu_stream stream) {
    return submit(stream, (th_standin_work){fill, target, word, count * sizeof word, NULL});
}
