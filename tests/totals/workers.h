/* Forked workers that run one step at a time, on a board that no other process uses. */
#ifndef TESTS_TOTALS_WORKERS_H
#define TESTS_TOTALS_WORKERS_H

#include "support/rig.h"

#include <sys/types.h>
#include <tallyheap/totals.h>

/* For cmocka_run_group_tests. */
int open_private_board(void **state);
int close_private_board(void **state);
/* How many files carry this pid. `path`, which may be NULL, gets one of them. */
int board_files_of(pid_t pid, char path[256]);

typedef struct worker {
    pid_t pid;
    int socket, far_end;
} worker;

/* Runs in the worker, and so checks with `require`. */
typedef void (*step)(int64_t argument);

worker worker_start(void);
/* The two halves of worker_start. The second is a step, so that a worker can have workers. */
worker worker_prepare(void);
void fork_worker_on(int64_t far_end);
void worker_begin(const worker *self, step run, int64_t argument);
void worker_do(const worker *self, step run, int64_t argument);
/* Returns once the process is gone, with its exit status still to be collected. */
void worker_kill_unreaped(const worker *self);
void worker_kill(const worker *self);
/* Lets it call exit(). */
void worker_finish(const worker *self);

/* A device with only allocate and free, on which the steps below work. */
extern tally_device card;
tally_device open_card(const char *identity);

void set_id(int64_t worker_id);
void commit_arena(int64_t size);
void release_arena(int64_t unused);
void declare_window(int64_t size);
void allocate_block(int64_t size);

tally_totals totals_of(tally_device device);
tally_totals worker_totals(int64_t worker_id);
tally_totals workers_sum(void);
tally_budget budget_of(tally_device device, int64_t capacity, int64_t headroom);
/* 0 if there is no such term. It also checks that the terms add up. */
int64_t term_bytes(tally_totals totals, int64_t kind, const char *name);

#endif
