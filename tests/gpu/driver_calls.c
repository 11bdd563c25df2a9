/* The host's time for each driver call that a pool makes, by extent size, on an idle and a busy
 * card. A call has waited for the card if the card's work is over when it returns. */
#include "backend/cuda/api.h"
#include "parts.h"
#include "stopwatch.h"
#include "work.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { REPEATS = 7, MOST_ROWS = 24, SCRATCH_MIB = 128 };
static const unsigned sizes_in_mib[] = {2, 8, 32, 128, 512};
#define SIZES COUNT_OF(sizes_in_mib)

#define POINTER(name, ...) th_cu_result (*name)(__VA_ARGS__);
static struct { TH_CUDA_FUNCTIONS(POINTER) } cu;

typedef struct row {
    const char *name;
    double seconds[SIZES][REPEATS];
    unsigned waits[SIZES];
} row;

typedef struct table {
    bool is_busy;
    row rows[MOST_ROWS];
    size_t count;
} table;

/* Where the next sample goes. */
static struct {
    table *figures;
    size_t size, repeat;
    double started;
} next;

static void *busy_stream, *other_stream;
static pattern scratch;

static void require_success(th_cu_result code, const char *call) {
    if (code != 0) {
        const char *name = NULL;
        (void)cu.cuGetErrorName(code, &name);
        exit(conclude(call, name != NULL ? name : "an unknown error"));
    }
}

static void find(void *library, const char *name, void *function) {
    void *address = library != NULL ? dlsym(library, name) : NULL;
    if (address == NULL) {
        exit(conclude(name, "libcuda.so.1 does not have it"));
    }
    memcpy(function, &address, sizeof address);
}

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...) find(library, #name, &cu.name);
    TH_CUDA_FUNCTIONS(FIND)
}

static row *row_named(table *figures, const char *name) {
    for (size_t i = 0; i < figures->count; i++) {
        if (strcmp(figures->rows[i].name, name) == 0) {
            return &figures->rows[i];
        }
    }
    figures->rows[figures->count].name = name;
    return &figures->rows[figures->count++];
}

/* Each call gets a load of its own, so that none runs out during a call that did not wait. */
static void begin_sample(void) {
    if (next.figures->is_busy) {
        work_load(busy_stream, scratch);
    }
    next.started = seconds_now();
}

static void end_sample(const char *name, th_cu_result code) {
    const double seconds = seconds_now() - next.started;
    require_success(code, name);
    row *line = row_named(next.figures, name);
    line->seconds[next.size][next.repeat] = seconds;
    if (next.figures->is_busy) {
        line->waits[next.size] += !work_is_running(busy_stream);
        work_release();
        work_finish(busy_stream);
    }
}

#define SAMPLE_AS(name, call) (begin_sample(), end_sample(name, call))
#define SAMPLE(function, ...) SAMPLE_AS(#function, cu.function(__VA_ARGS__))
#define UNTIMED(function, ...) require_success(cu.function(__VA_ARGS__), #function)

static bool card_has(th_cu_attribute attribute) {
    int value = 0;
    return cu.cuDeviceGetAttribute(&value, attribute, 0) == 0 && value != 0;
}

/* The kind that the CUDA backend asks for, since it may cost more than a private one. */
static th_cu_properties kind_of_extent(void) {
    th_cu_properties kind = {.type = TH_CU_MEM_ALLOCATION_TYPE_PINNED,
                             .location.type = TH_CU_MEM_LOCATION_TYPE_DEVICE};
    kind.is_rdma_capable = card_has(TH_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    if (card_has(TH_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
        kind.requested_handle_types = TH_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    return kind;
}

static void sample_an_extent(size_t size) {
    const th_cu_properties kind = kind_of_extent();
    const th_cu_access access = {kind.location, TH_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    th_cu_address first = 0;
    th_cu_extent extent = 0;
    SAMPLE(cuMemAddressReserve, &first, 2 * size, 0, 0, 0);
    const th_cu_address second = first + size;
    SAMPLE(cuMemCreate, &extent, size, &kind, 0);
    SAMPLE(cuMemMap, first, size, 0, extent, 0);
    SAMPLE(cuMemSetAccess, first, size, &access, 1);
    SAMPLE_AS("cuMemMap, second address", cu.cuMemMap(second, size, 0, extent, 0));
    SAMPLE_AS("cuMemSetAccess, second address", cu.cuMemSetAccess(second, size, &access, 1));
    SAMPLE_AS("cuMemUnmap, second address", cu.cuMemUnmap(second, size));
    SAMPLE(cuMemUnmap, first, size);
    SAMPLE(cuMemRelease, extent);
    SAMPLE(cuMemAddressFree, first, 2 * size);
}

static void sample_a_segment(size_t size) {
    th_cu_address address = 0;
    size_t free_bytes = 0, total_bytes = 0;
    SAMPLE_AS("cuMemAlloc", cu.cuMemAlloc_v2(&address, size));
    SAMPLE_AS("cuMemGetInfo", cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
    SAMPLE_AS("cuMemFree", cu.cuMemFree_v2(address));
}

static void sample_an_event(void) {
    th_cu_event event = NULL;
    SAMPLE(cuEventCreate, &event, TH_CU_EVENT_DISABLE_TIMING);
    SAMPLE(cuEventRecord, event, busy_stream);
    SAMPLE(cuStreamWaitEvent, other_stream, event, 0);
    UNTIMED(cuEventSynchronize, event);
    SAMPLE(cuEventQuery, event);
    SAMPLE_AS("cuEventDestroy", cu.cuEventDestroy_v2(event));
}

static const char no_call[] = "control: no call", a_wait[] = "control: cuStreamSynchronize";

static void fill(table *figures, bool has_extents) {
    next.figures = figures;
    for (next.size = 0; next.size < SIZES; next.size++) {
        for (next.repeat = 0; next.repeat < REPEATS; next.repeat++) {
            if (has_extents) {
                sample_an_extent(sizes_in_mib[next.size] * MIB);
            }
            sample_a_segment(sizes_in_mib[next.size] * MIB);
            sample_an_event();
            SAMPLE_AS(no_call, 0);
            SAMPLE_AS(a_wait, cu.cuStreamSynchronize(busy_stream));
        }
    }
}

static unsigned waits_of(const row *line) {
    unsigned waits = 0;
    for (size_t i = 0; i < SIZES; i++) {
        waits += line->waits[i];
    }
    return waits;
}

static void print_row(row *line, bool is_busy) {
    printf("| %s |", line->name);
    for (size_t i = 0; i < SIZES; i++) {
        /* The time of a call that waited is the load's. */
        if (2 * line->waits[i] > REPEATS) {
            printf(" waited |");
        } else {
            printf(" %.1f |", median_of(line->seconds[i], REPEATS) * 1e6);
        }
    }
    if (is_busy) {
        printf(" %u of %zu |", waits_of(line), SIZES * REPEATS);
    }
    putchar('\n');
}

static void print_table(table *figures) {
    printf("\n| %s card, microseconds |", figures->is_busy ? "Busy" : "Idle");
    for (size_t i = 0; i < SIZES; i++) {
        printf(" %u MiB |", sizes_in_mib[i]);
    }
    printf("%s\n|", figures->is_busy ? " Waited for the card |" : "");
    for (size_t i = 0; i < 1 + SIZES + figures->is_busy; i++) {
        printf(" --- |");
    }
    putchar('\n');
    for (size_t i = 0; i < figures->count; i++) {
        print_row(&figures->rows[i], figures->is_busy);
    }
    putchar('\n');
}

int time_driver_calls(void) {
    static table idle, busy = {.is_busy = true};
    load_driver();
    const bool has_extents = card_has(TH_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    if (!has_extents) {
        printf("skipped  the calls for extents: the card has no virtual memory\n");
    }
    busy_stream = work_create_stream();
    other_stream = work_create_stream();
    th_cu_address address = 0;
    UNTIMED(cuMemAlloc_v2, &address, SCRATCH_MIB * MIB);
    scratch = (pattern){(uint32_t *)(uintptr_t)address, SCRATCH_MIB * MIB / sizeof(uint32_t), 0};
    fill(&idle, has_extents);
    print_table(&idle);
    fill(&busy, has_extents);
    print_table(&busy);
    (void)work_collect();
    UNTIMED(cuMemFree_v2, address);
    /* A host that is descheduled can miss the end of one load, so the first allows for that. */
    const bool stays_busy = 2 * waits_of(row_named(&busy, no_call)) < REPEATS;
    const bool sees_waits = waits_of(row_named(&busy, a_wait)) == SIZES * REPEATS;
    return conclude("control: the card stays busy", stays_busy ? NULL : "its work ended early") +
           conclude("control: a wait is seen as one", sees_waits ? NULL : "it was not");
}
