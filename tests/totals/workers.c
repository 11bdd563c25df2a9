#include "workers.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tallyheap/backend.h>
#include <unistd.h>

static char folder[] = "/tmp/tallyheap-board-XXXXXX";
tally_device card;

int open_private_board(void **state) {
    (void)state;
    require(mkdtemp(folder) != NULL && setenv("TALLYHEAP_BOARD", folder, 1) == 0);
    card = open_card("card-A");
    return 0;
}

static glob_t find_files(const char *name_pattern) {
    char pattern[256];
    snprintf(pattern, sizeof pattern, "%s/%s", folder, name_pattern);
    glob_t found = {0};
    (void)glob(pattern, 0, NULL, &found);
    return found;
}

int close_private_board(void **state) {
    (void)state;
    glob_t found = find_files("*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        remove(found.gl_pathv[i]);
    globfree(&found);
    return rmdir(folder);
}

int board_files_of(pid_t pid, char path[256]) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "tallyheap-1-*-%d-*.board", pid);
    glob_t found = find_files(pattern);
    const int count = (int)found.gl_pathc;
    if (count > 0 && path != NULL)
        snprintf(path, 256, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

typedef struct order {
    step run;
    int64_t argument;
} order;

worker worker_prepare(void) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    return (worker){.socket = ends[0], .far_end = ends[1]};
}

static pid_t fork_worker(int socket) {
    fflush(NULL);
    const pid_t pid = fork();
    require(pid >= 0);
    if (pid > 0) {
        close(socket);
        return pid;
    }
    signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the next test */
    signal(SIGBUS, SIG_DFL);
    alarm(120); /* a failed test leaves no process behind */
    for (order next; read(socket, &next, sizeof next) == sizeof next && next.run != NULL;) {
        next.run(next.argument);
        require(write(socket, "", 1) == 1);
    }
    exit(0);
}

void fork_worker_on(int64_t far_end) {
    (void)fork_worker((int)far_end);
}

worker worker_start(void) {
    worker self = worker_prepare();
    self.pid = fork_worker(self.far_end);
    return self;
}

void worker_begin(const worker *self, step run, int64_t argument) {
    const order next = {run, argument};
    assert_is(send(self->socket, &next, sizeof next, MSG_NOSIGNAL), sizeof next);
}

void worker_do(const worker *self, step run, int64_t argument) {
    char done = 0;
    worker_begin(self, run, argument);
    assert_is(read(self->socket, &done, 1), 1);
}

void worker_kill_unreaped(const worker *self) {
    siginfo_t end;
    assert_is(kill(self->pid, SIGKILL), 0);
    assert_is(waitid(P_PID, (id_t)self->pid, &end, WEXITED | WNOWAIT), 0);
}

static int collect(const worker *self) {
    int status = 0;
    assert_is(waitpid(self->pid, &status, 0), self->pid);
    close(self->socket);
    return status;
}

void worker_kill(const worker *self) {
    worker_kill_unreaped(self);
    assert_is(WTERMSIG(collect(self)), SIGKILL);
}

void worker_finish(const worker *self) {
    worker_begin(self, NULL, 0);
    assert_is(collect(self), 0);
}

static tally_status card_allocate(void *context, uint64_t size, uint64_t *address) {
    static _Atomic uint64_t next = UINT64_C(1) << 60;
    (void)context;
    *address = (next += size) - size;
    return TALLY_OK;
}

static tally_status card_free(void *context, uint64_t address, uint64_t size) {
    (void)context, (void)address, (void)size;
    return TALLY_OK;
}

tally_device open_card(const char *identity) {
    const tally_backend table = {.struct_size = sizeof table,
                                 .version = TALLY_BACKEND_VERSION,
                                 .identity = identity,
                                 .allocate = card_allocate,
                                 .free = card_free};
    tally_device device = 0;
    require_ok(tally_device_open(&table, &device));
    return device;
}

void set_id(int64_t worker_id) {
    require_ok(tally_set_worker_id(worker_id));
}

void commit_arena(int64_t size) {
    uint64_t address = 0;
    require_ok(tally_arena_commit(card, "heap", (uint64_t)size, &address));
}

void release_arena(int64_t unused) {
    (void)unused;
    require_ok(tally_arena_release(card, "heap", NULL));
}

void declare_window(int64_t size) {
    require_ok(tally_declare_external(card, "window", (uint64_t)size));
}

void allocate_block(int64_t size) {
    void *block = NULL;
    require_ok(tally_default_alloc(card, (uint64_t)size, 0, NULL, &block));
}

tally_totals totals_of(tally_device device) {
    tally_totals totals = TALLY_INIT(tally_totals);
    require_ok(tally_get_totals(device, &totals));
    return totals;
}

tally_totals worker_totals(int64_t worker_id) {
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_ok(tally_get_worker_totals("card-A", worker_id, &totals));
    return totals;
}

tally_totals workers_sum(void) {
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_ok(tally_sum_worker_totals("card-A", &totals));
    return totals;
}

tally_budget budget_of(tally_device device, int64_t capacity, int64_t headroom) {
    tally_budget budget = TALLY_INIT(tally_budget);
    require_ok(tally_get_budget(device, capacity, headroom, &budget));
    return budget;
}

int64_t term_bytes(tally_totals totals, int64_t kind, const char *name) {
    int64_t found = 0, committed = 0, external = 0;
    for (int64_t i = 0; i < totals.term_count; i++) {
        const tally_term *term = &totals.terms[i];
        *(term->kind == TALLY_TERM_EXTERNAL ? &external : &committed) += term->bytes;
        found += term->kind == kind && strcmp(term->name, name) == 0 ? term->bytes : 0;
    }
    require(committed == totals.committed_bytes && external == totals.external_bytes);
    require(committed + external == totals.footprint_bytes);
    return found;
}
