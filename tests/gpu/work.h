/* What the check asks of a device. cuda_work.cu has real kernels, standin_work.c lets the same
 * scenarios run on CUDA's stand-in, and ascend_work.c has copies in their place. A call that fails
 * ends the program. */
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
enum { WORK_LOAD_MILLISECONDS = 200 };
/* Has every multiprocessor write to `scratch` for that long. It has begun on return. */
void work_load(void *stream, pattern scratch);
/* Ends the stalls and loads early. Each ends by itself too, since a driver call may wait for it. */
void work_release(void);
void work_write(void *stream, pattern target);
void work_compare(void *stream, pattern expected);
/* Finishes all streams, and gives the sums since the last call. */
comparisons work_collect(void);

void *work_record_event(void *stream);
void work_wait(void *stream, void *event);
void work_destroy_event(void *event);

bool work_can_capture(void *stream);
/* In the strictest mode, where an unsafe call by any thread ruins the capture. */
void work_begin_capture(void *stream);
void *work_end_capture(void *stream);
void work_launch_graph(void *graph, void *stream);

/* Why the device has no programmatic dependent launch, or NULL. */
const char *work_lacks_dependent_launch(void);
enum { MOST_PRIMARY_BLOCKS = 4 };
/* A grid that lets the next one start, waits a while for it, and only then compares each block and
 * overwrites it. */
void work_launch_primary(void *stream, const pattern *blocks, size_t count);
/* The next grid. It writes once the primary has ended, or at once if it does not `synchronize`. */
void work_launch_dependent(void *stream, pattern target, bool synchronize);
/* Finishes the stream, and tells whether its last two such grids were resident together. */
bool work_did_overlap(void *stream);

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
