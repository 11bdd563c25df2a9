/* A program of API calls on a simulated device and the CPU. Any list of steps is valid. After each
 * step it requires a clear status, intact blocks, and books that equal the device's own count. */
#ifndef TESTS_FAULTS_PROGRAM_H
#define TESTS_FAULTS_PROGRAM_H

#include <stddef.h>
#include <stdint.h>
#include <tallyheap/sim.h>

/* The fuzzer's seeds hold these numbers, so add new ones at the end. Those marked "toggles" begin
 * something, or end it if it has begun. */
typedef enum action {
    ALLOC, /* `amount` is as for size_of */
    FREE,
    SHARE,
    MISUSE,
    HOST_RESIZE,
    ROUTE, /* later blocks come through layer `amount` */
    TRIM,
    CONFIGURE,
    FINISH,
    RETIRE,
    CAPTURE, /* toggles */
    END_GRAPH,
    WORKSPACE, /* toggles */
    PIN,       /* toggles */
    OVERRIDE,  /* toggles */
    SCOPE,     /* toggles */
    THREAD_TAG,
    BLOCK_TAG,
    SUBSCRIBE, /* toggles */
    RECORD,    /* toggles */
    ARENA,     /* toggles */
    READ_TOTALS,
    FAIL_DRIVER,
    FAIL_HOST,
    ACTION_COUNT
} action;

typedef enum layer {
    BUILT_IN,
    SECOND_POOL,
    COUNTING,
    LIMITED,
    FOREIGN,
    FRONT_DOOR,
    LAYER_COUNT
} layer;

typedef struct step {
    uint8_t action, slot, stream, amount;
} step;

typedef struct driver_fault {
    uint64_t nth, count;
    tally_status status;
} driver_fault;

typedef struct outcome {
    int64_t refusals, ooms;
    tally_sim_report device;
} outcome;

/* What the library keeps as long as the process, such as a device's list of pools. */
enum { MOST_LASTING_ALLOCATIONS = 4 };

/* Leaves nothing open. Faults of the host that are set beforehand apply too. */
outcome run_program(const char *device_options, driver_fault fault, const step *steps,
                    size_t count);

#endif
