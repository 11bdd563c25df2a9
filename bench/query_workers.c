/* Usage: query-workers WORKERS QUERIES
 * Forks idle workers, and prints the seconds that each sum over them takes, one a line. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tallyheap/totals.h>
#include <time.h>
#include <unistd.h>

enum { ARENA_SIZE = 2 << 20, WINDOW_SIZE = 4096 };

static void require(int is_true, const char *otherwise) {
    if (!is_true) {
        fprintf(stderr, "query-workers: %s\n", otherwise);
        exit(1);
    }
}

static void require_ok(tally_status status) {
    require(status == TALLY_OK, tally_last_error());
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static _Noreturn void work(int ready, int stop) {
    uint64_t address = 0;
    char byte = 0;
    require_ok(tally_arena_commit(TALLY_CPU, "weights", ARENA_SIZE, &address));
    require_ok(tally_declare_external(TALLY_CPU, "window", WINDOW_SIZE));
    close(ready);
    exit(read(stop, &byte, 1) != 0);
}

int main(int argc, char **argv) {
    require(argc == 3, "give the numbers of workers and of queries");
    const long workers = strtol(argv[1], NULL, 10), queries = strtol(argv[2], NULL, 10);
    int ready[2], stop[2];
    require(pipe(ready) == 0 && pipe(stop) == 0, "cannot make a pipe");
    for (long i = 0; i < workers; i++) {
        const pid_t pid = fork();
        require(pid >= 0, "cannot fork");
        if (pid == 0) {
            close(stop[1]);
            work(ready[1], stop[0]);
        }
    }
    char byte = 0;
    close(ready[1]);
    require(read(ready[0], &byte, 1) == 0, "cannot wait for the workers");

    for (long i = 0; i < queries; i++) {
        tally_totals sum = TALLY_INIT(tally_totals);
        const double start = now();
        require_ok(tally_sum_worker_totals("cpu", &sum));
        const double seconds = now() - start;
        require(sum.footprint_bytes == workers * (ARENA_SIZE + WINDOW_SIZE), "the sum is wrong");
        printf("%.9f\n", seconds);
    }
    close(stop[1]);
    while (wait(NULL) > 0)
        continue;
    return 0;
}
