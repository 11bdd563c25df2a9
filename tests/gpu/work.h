/* What the GPU check asks of CUDA. hardware/work.cu has real kernels, and standin_work.c lets the
 * same scenarios run on the stand-in driver. A call that fails ends the program. */
#ifndef TESTS_GPU_WORK_H
#define TESTS_GPU_WORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Word i is seed * PATTERN_STRIDE + i. */
#define PATTERN_STRIDE 2654435761U
typedef struct pattern {
    uint32_t *start;
    size_t words;
    uint32_t seed;
} pattern;

typedef struct comparisons {
    unsigned long long blocks, wrong_words;
} comparisons;

/* Describes device 0, or says why there is none and returns false. */
bool work_start(char *text, size_t size);

void *work_create_stream(void);
void work_finish(void *stream);
bool work_is_running(void *stream);
/* Holds the stream back, for far longer than the host needs to queue a scenario. */
void work_stall(void *stream);
void work_write(void *stream, pattern target);
void work_compare(void *stream, pattern expected);
/* Finishes all streams, and gives the sums since the last call. */
comparisons work_collect(void);

void *work_record_event(void *stream);
void work_wait(void *stream, void *event);
void work_destroy_event(void *event);

/* In the strictest mode, where an unsafe call by any thread ruins the capture. */
void work_begin_capture(void *stream);
void *work_end_capture(void *stream);
void work_launch_graph(void *graph, void *stream);

/* One allocation and its free. */
typedef struct contender {
    const char *name;
    void (*cycle)(size_t size, void *stream);
} contender;

enum { MOST_PEERS = 2 };
/* The driver's own allocators. Returns their number. */
size_t work_list_peers(contender *peers);

#ifdef __cplusplus
}
#endif
#endif
