/* The GPU check's work on the stand-in driver, whose kernels are host functions that run late. */
#include "backend/cuda/api.h"
#include "standins/control.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>

#define DECLARE(name, ...) th_cu_result name(__VA_ARGS__);
TH_CUDA_FUNCTIONS(DECLARE)

#define DRIVER(call) require_success(call, #call)

static comparisons counts;

static void require_success(int code, const char *call) {
    if (code != 0 || standin_get("violations") > 0) {
        printf("failed   %s: code %d; first violation: %s\n", call, code,
               standin_first_violation());
        exit(1);
    }
}

bool work_start(char *text, size_t size) {
    standin_use_device(0);
    standin_set("stalled", 1);
    snprintf(text, size, "the stand-in driver, whose times say nothing about hardware");
    return true;
}

void *work_create_stream(void) {
    return standin_stream_create(false);
}

void work_finish(void *stream) {
    DRIVER(cuStreamSynchronize(stream));
}

bool work_is_running(void *stream) {
    void *event = work_record_event(stream);
    const bool is_running = cuEventQuery(event) == TH_CUDA_ERROR_NOT_READY;
    work_destroy_event(event);
    return is_running;
}

/* Nothing runs here until the host waits for it, so any kernel holds its stream back. */
void work_stall(void *stream) {
    DRIVER(standin_launch(stream, NULL, NULL, 0, NULL, 0));
}

void work_load(void *stream, pattern scratch) {
    DRIVER(standin_launch(stream, NULL, scratch.start, scratch.words * sizeof(uint32_t), NULL, 0));
}

void work_release(void) {}

static void write_words(void *memory, uint64_t size, const void *seed) {
    const uint32_t first = *(const uint32_t *)seed * PATTERN_STRIDE;
    for (uint32_t i = 0; i < size / sizeof i; i++)
        ((uint32_t *)memory)[i] = first + i;
}

static void compare_words(void *memory, uint64_t size, const void *seed) {
    const uint32_t first = *(const uint32_t *)seed * PATTERN_STRIDE;
    unsigned long long wrong = 0;
    for (uint32_t i = 0; i < size / sizeof i; i++)
        wrong += ((const uint32_t *)memory)[i] != first + i;
    counts.blocks++;
    counts.wrong_words += wrong;
}

static void launch(void *stream, standin_kernel kernel, pattern memory) {
    DRIVER(standin_launch(stream, kernel, memory.start, memory.words * sizeof(uint32_t),
                          &memory.seed, sizeof memory.seed));
}

void work_write(void *stream, pattern target) {
    launch(stream, write_words, target);
}

void work_compare(void *stream, pattern expected) {
    launch(stream, compare_words, expected);
}

comparisons work_collect(void) {
    DRIVER((standin_run_all(), 0));
    const comparisons found = counts;
    counts = (comparisons){0};
    return found;
}

void *work_record_event(void *stream) {
    void *event = standin_event_create();
    DRIVER(standin_event_record(event, stream));
    return event;
}

void work_wait(void *stream, void *event) {
    DRIVER(standin_stream_wait(stream, event));
}

void work_destroy_event(void *event) {
    DRIVER(standin_event_destroy(event));
}

bool work_can_capture(void *stream) {
    (void)stream;
    return true;
}

void work_begin_capture(void *stream) {
    DRIVER(standin_begin_capture(stream, STANDIN_CAPTURE_GLOBAL));
}

void *work_end_capture(void *stream) {
    void *graph = NULL;
    DRIVER(standin_end_capture(stream, &graph));
    return graph;
}

void work_launch_graph(void *graph, void *stream) {
    DRIVER(standin_launch_graph(graph, stream));
}

/* The stand-in has no such launch. A dependent that waits is an ordinary kernel here, and one that
 * does not runs at once on a stream of its own. */
const char *work_lacks_dependent_launch(void) {
    return NULL;
}

static bool did_overlap;

void work_launch_primary(void *stream, const pattern *blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        work_compare(stream, blocks[i]);
        work_write(stream, (pattern){blocks[i].start, blocks[i].words, ~blocks[i].seed});
    }
}

void work_launch_dependent(void *stream, pattern target, bool synchronize) {
    did_overlap = work_is_running(stream);
    void *runner = synchronize ? stream : work_create_stream();
    work_write(runner, target);
    if (!synchronize)
        work_finish(runner);
}

bool work_did_overlap(void *stream) {
    work_finish(stream);
    return did_overlap;
}

static void cycle_plain(size_t size, void *stream) {
    (void)stream;
    th_cu_address address = 0;
    DRIVER(cuMemAlloc_v2(&address, size));
    DRIVER(cuMemFree_v2(address));
}

size_t work_list_peers(contender *peers) {
    peers[0] = (contender){"cuMemAlloc", cycle_plain};
    return 1;
}
