/* Fails the first driver call or host allocation of a scenario, then the second, and so on. */
#include "host_faults.h"
#include "scenarios.h"
#include "support/check.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOR_GOOD UINT32_MAX
enum { NOT_REACHED = 42 };

typedef struct scenario {
    const step *steps;
    size_t count;
    const char *device_options;
} scenario;

static outcome run(const scenario *chosen, driver_fault fault) {
    return run_program(chosen->device_options, fault, chosen->steps, chosen->count);
}

static bool fail_once_or_more(const scenario *chosen, driver_fault fault, size_t lasting) {
    const bool is_on_host = fault.status == TALLY_ERROR_HOST_MEMORY;
    host_fail(fault.nth, is_on_host ? fault.count : 0);
    const outcome result = run(chosen, is_on_host ? (driver_fault){0} : fault);
    if (is_on_host)
        assert_is(run(chosen, (driver_fault){0}).refusals, 1);
    assert_at_most((int64_t)host_live_count(), (int64_t)lasting);
    return host_failures() > 0 || result.device.injected_failures > 0;
}

/* A host fault needs a new process, so that what the library does only once can fail too. */
static int in_a_child(const scenario *chosen, driver_fault *fault, size_t lasting) {
    const pid_t child = fork_mortal();
    if (child != 0)
        return status_of_child(child);
    require(setenv("CMOCKA_TEST_ABORT", "1", 1) == 0);
    while (fail_once_or_more(chosen, *fault, lasting)) {
        fault->nth++;
        if (fault->status == TALLY_ERROR_HOST_MEMORY)
            _exit(0);
    }
    _exit(NOT_REACHED);
}

/* How many allocations last as long as the process. This also shows that the scenario does what it
 * is meant to: exactly one request is too large, and everything else works. */
static size_t lasting_allocations(const scenario *chosen) {
    const pid_t child = fork_mortal();
    if (child == 0) {
        const outcome result = run(chosen, (driver_fault){0});
        require(result.refusals == 1 && result.ooms == 1);
        require(chosen->steps != stitching || result.device.create_calls == 0 ||
                result.device.map_calls > result.device.create_calls);
        _exit((int)host_live_count());
    }
    const int status = status_of_child(child);
    assert_true(WIFEXITED(status));
    assert_at_most(WEXITSTATUS(status), MOST_LASTING_ALLOCATIONS);
    return WEXITSTATUS(status);
}

static void sweep(const scenario *chosen, tally_status failure, uint64_t count) {
    const size_t lasting = lasting_allocations(chosen);
    driver_fault *fault =
        mmap(NULL, sizeof *fault, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(fault != MAP_FAILED);
    *fault = (driver_fault){1, count, failure};
    int status = 0;
    while (status == 0)
        status = in_a_child(chosen, fault, lasting);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != NOT_REACHED)
        fail_msg("%d failure(s) with %s from call %d", (int)count, tally_status_name(failure),
                 (int)fault->nth);
    assert_at_least((int64_t)fault->nth, 8);
    munmap(fault, sizeof *fault);
}

static void nothing_is_lost(void **state) {
    sweep(*state, TALLY_ERROR_HOST_MEMORY, 1);
    sweep(*state, TALLY_ERROR_HOST_MEMORY, FOR_GOOD);
    sweep(*state, TALLY_ERROR_DRIVER, 1);
    sweep(*state, TALLY_ERROR_DRIVER, FOR_GOOD);
    sweep(*state, TALLY_ERROR_OUT_OF_MEMORY, 1);
}

#define SWEEP(steps, options)                                                                      \
    {                                                                                              \
#steps " with " options, nothing_is_lost, NULL, NULL, &(scenario) {                        \
            steps, COUNT_OF(steps), "capacity:48MiB,lag:1000," options                             \
        }                                                                                          \
    }

int main(void) {
    (void)scratch_folder();
    const struct CMUnitTest sweeps[] = {
        SWEEP(stitching, "aliasing:True"), SWEEP(stitching, "aliasing:False"),
        SWEEP(graphs, "aliasing:True"),    SWEEP(graphs, "virtual_memory:False"),
        SWEEP(layers, "aliasing:True"),    SWEEP(layers, "virtual_memory:False"),
        SWEEP(recording, "aliasing:True"),
    };
    return cmocka_run_group_tests(sweeps, NULL, NULL);
}
