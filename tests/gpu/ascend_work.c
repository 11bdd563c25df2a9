/* The check's work on an NPU or its stand-in, with AscendCL's own fills and copies for kernels.
 *
 * A pattern is one byte, which is never 0. A comparison copies a few words of each page to the
 * host, and a stall is a row of large copies. */
#include "ascend_driver.h"
#include "backend/library.h"
#include "driver_calls.h"
#include "parts.h"
#include "stopwatch.h"
#include "work.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define PAGE (2 * MIB)
#define STALL_SECONDS 0.5
#define LOAD_SECONDS 0.1
/* A stream that holds many more tasks makes the host wait. */
enum { MOST_COPIES = 500 };
enum { SAMPLE_SIZE = 64, MOST_SAMPLES = 1 << 14, MOST_COMPARISONS = 1 << 10 };

acl_functions acl;

typedef struct comparison {
    unsigned char *samples;
    size_t size;
    unsigned char expected;
    bool is_captured; /* it then runs with each launch of the graph */
} comparison;

static struct {
    comparison list[MOST_COMPARISONS];
    size_t count, bytes;
    unsigned char *pinned;
    bool is_capturing;
    comparisons sums;
} queued;

static struct {
    char *memory; /* two halves */
    size_t half;
    double seconds_per_copy;
} ballast = {.half = 512 * MIB};

static const char *recent_error(void) {
    const char *text = acl.aclGetRecentErrMsg != NULL ? acl.aclGetRecentErrMsg() : NULL;
    return text != NULL ? text : "no text";
}

void require_driver_success(int code, const char *call) {
    if (code != 0) {
        char trouble[1024];
        snprintf(trouble, sizeof trouble, "code %d, %s", code, recent_error());
        exit(conclude(call, trouble));
    }
}

static void find(void *library, th_need need, const char *name, void *function) {
    void *address = dlsym(library, name);
    if (address == NULL && need == TH_REQUIRED)
        exit(conclude(name, "AscendCL does not have it"));
    memcpy(function, &address, sizeof address);
}

static void queue_copies(void *stream, int count) {
    for (int i = 0; i < count; i++) {
        ACL(aclrtMemcpyAsync, ballast.memory, ballast.half, ballast.memory + ballast.half,
            ballast.half, TH_ACL_MEMCPY_DEVICE_TO_DEVICE, stream);
    }
}

static void weigh_ballast(void) {
    enum { COPIES = 8 };
    queue_copies(NULL, 1);
    work_finish(NULL);
    const double start = seconds_now();
    queue_copies(NULL, COPIES);
    work_finish(NULL);
    ballast.seconds_per_copy = (seconds_now() - start) / COPIES;
}

bool work_start(char *text, size_t size) {
    tally_device card = 0;
    if (tally_device_find("ascend", &card) != TALLY_OK) {
        snprintf(text, size, "%s", tally_last_error());
        return false;
    }
    void *library = dlopen("libacl_rt.so", RTLD_NOW | RTLD_NOLOAD);
    library = library != NULL ? library : dlopen("libascendcl.so", RTLD_NOW | RTLD_NOLOAD);
#define FIND(need, result, name, ...) find(library, need, #name, &acl.name);
    TH_ACL_FUNCTIONS(FIND)
    CHECK_ACL_FUNCTIONS(FIND)
    void (*standin_set)(const char *, int64_t) = NULL;
    find(library, TH_OPTIONAL, "standin_set", &standin_set);
    if (standin_set != NULL) {
        /* Nothing then runs until the host waits for it, so any copy holds its stream back. */
        standin_set("stalled", 1);
        ballast.half = SAMPLE_SIZE;
        ballast.seconds_per_copy = STALL_SECONDS;
    }
    ACL(aclrtSetDevice, 0);
    ACL(aclrtMallocHost, (void **)&queued.pinned, (size_t)MOST_SAMPLES * SAMPLE_SIZE);
    ACL(aclrtMallocAlign32, (void **)&ballast.memory, 2 * ballast.half, TH_ACL_MALLOC_HUGE_FIRST);
    if (standin_set == NULL)
        weigh_ballast();
    const char *chip = acl.aclrtGetSocName();
    snprintf(text, size, "%s",
             standin_set != NULL ? "the stand-in driver, whose times say nothing about hardware"
             : chip != NULL      ? chip
                                 : "an unnamed chip");
    return true;
}

void *work_create_stream(void) {
    void *stream = NULL;
    ACL(aclrtCreateStream, &stream);
    return stream;
}

void work_finish(void *stream) {
    ACL(aclrtSynchronizeStream, stream);
}

bool work_is_running(void *stream) {
    int status = 0;
    ACL(aclrtStreamQuery, stream, &status);
    return status != CHECK_ACL_STREAM_STATUS_COMPLETE;
}

static void hold_back(void *stream, double seconds) {
    const double copies = 1 + seconds / ballast.seconds_per_copy;
    queue_copies(stream, copies < MOST_COPIES ? (int)copies : MOST_COPIES);
}

void work_stall(void *stream) {
    hold_back(stream, STALL_SECONDS);
}

void work_load(void *stream, pattern scratch) {
    (void)scratch;
    hold_back(stream, LOAD_SECONDS);
}

/* Queued copies cannot be cut short. */
void work_release(void) {}

static unsigned char byte_of(pattern block) {
    return (unsigned char)(1 + block.seed % 255);
}

void work_write(void *stream, pattern target) {
    const size_t size = target.words * sizeof(uint32_t);
    ACL(aclrtMemsetAsync, target.start, size, byte_of(target), size, stream);
}

static void queue_sample(void *stream, comparison *self, const char *source) {
    if (queued.bytes == (size_t)MOST_SAMPLES * SAMPLE_SIZE)
        exit(conclude("the check itself", "it has no room for another sample"));
    unsigned char *target = memset(queued.pinned + queued.bytes, 0, SAMPLE_SIZE);
    ACL(aclrtMemcpyAsync, target, SAMPLE_SIZE, source, SAMPLE_SIZE, TH_ACL_MEMCPY_DEVICE_TO_HOST,
        stream);
    queued.bytes += SAMPLE_SIZE;
    self->size += SAMPLE_SIZE;
}

void work_compare(void *stream, pattern expected) {
    if (queued.count == MOST_COMPARISONS)
        exit(conclude("the check itself", "it has no room for another comparison"));
    comparison *self = &queued.list[queued.count++];
    *self = (comparison){queued.pinned + queued.bytes, 0, byte_of(expected), queued.is_capturing};
    const char *start = (const char *)expected.start;
    const size_t last = (expected.words * sizeof(uint32_t) / SAMPLE_SIZE - 1) * SAMPLE_SIZE;
    for (size_t offset = 0; offset < last; offset += PAGE)
        queue_sample(stream, self, start + offset);
    queue_sample(stream, self, start + last);
}

/* Leaves zeros, so that a copy that has not run since counts as wrong. */
static void judge(bool is_captured) {
    for (const comparison *each = queued.list; each < queued.list + queued.count; each++) {
        if (each->is_captured == is_captured) {
            const uint32_t word = each->expected * 0x01010101U;
            for (size_t at = 0; at < each->size; at += sizeof word)
                queued.sums.wrong_words += memcmp(each->samples + at, &word, sizeof word) != 0;
            memset(each->samples, 0, each->size);
            queued.sums.blocks++;
        }
    }
}

comparisons work_collect(void) {
    require_driver_success(acl.aclrtSynchronizeDevice(), "aclrtSynchronizeDevice");
    judge(false);
    const comparisons found = queued.sums;
    queued.sums = (comparisons){0};
    queued.count = queued.bytes = 0;
    return found;
}

void *work_record_event(void *stream) {
    void *event = NULL;
    ACL(aclrtCreateEventExWithFlag, &event, TH_ACL_EVENT_SYNC);
    ACL(aclrtRecordEvent, event, stream);
    return event;
}

void work_wait(void *stream, void *event) {
    ACL(aclrtStreamWaitEvent, stream, event);
}

void work_destroy_event(void *event) {
    ACL(aclrtDestroyEvent, event);
}

bool work_can_capture(void *stream) {
    int status = 0;
    return acl.aclmdlRICaptureGetInfo != NULL &&
           acl.aclmdlRICaptureGetInfo(stream, &status, &(void *){NULL}) !=
               TH_ACL_ERROR_NOT_SUPPORTED;
}

void work_begin_capture(void *stream) {
    ACL(aclmdlRICaptureBegin, stream, CHECK_ACL_CAPTURE_MODE_GLOBAL);
    queued.is_capturing = true;
}

void *work_end_capture(void *stream) {
    void *graph = NULL;
    ACL(aclmdlRICaptureEnd, stream, &graph);
    queued.is_capturing = false;
    return graph;
}

/* Each launch copies to the same place, which is read before the next. */
void work_launch_graph(void *graph, void *stream) {
    ACL(aclmdlRIExecuteAsync, graph, stream);
    work_finish(stream);
    judge(true);
}

static void cycle_plain(size_t size, void *stream) {
    (void)stream;
    void *address = NULL;
    ACL(aclrtMallocAlign32, &address, size, TH_ACL_MALLOC_HUGE_FIRST);
    ACL(aclrtFree, address);
}

size_t work_list_peers(contender *peers) {
    peers[0] = (contender){"aclrtMallocAlign32", cycle_plain};
    return 1;
}
