/* Eight threads use everything at once, on the CPU and on a simulated device. The argument is the
 * number of operations. TALLYHEAP_TEST_SEED fixes each thread's choices, though not their order. */
#include "support/rig.h"
#include "support/scratch.h"
#include "support/seeds.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/events.h>
#include <tallyheap/scopes.h>
#include <tallyheap/totals.h>
#include <unistd.h>

enum { THREADS = 8, STREAMS = 5, SLOTS = 32, MAILBOXES = 64, ROUNDS = 10, WARM_ROUNDS = 3 };
enum { DEFAULT_OPERATIONS = 400000, RARE_ONE_IN = 1024, FORK_ONE_IN = 16 };

typedef struct target {
    tally_device device;
    tally_allocator *built_in, *second_pool, *wrapper;
    _Atomic int64_t allocs, frees;
} target;

typedef struct held {
    unsigned char *block;
    uint64_t size;
    target *home;
    tally_allocator *maker;
    tally_stream stream;
    unsigned char stamp;
} held;

typedef struct worker {
    pthread_t thread;
    uint64_t random;
    tally_stream stream;
    held slots[SLOTS];
    tally_scope *scope;
} worker;

static target cpu = {.device = TALLY_CPU}, sim;
static worker workers[THREADS];
static struct {
    pthread_mutex_t lock;
    held letter;
} mailboxes[MAILBOXES];
/* A sanitizer's own malloc does not survive a fork, so there a fork waits for the calls that use
 * it outside the library's locks. */
static pthread_rwlock_t rare_calls = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic int64_t forks, recordings, ooms;
static int64_t operations = DEFAULT_OPERATIONS;

static uint64_t roll(worker *self, uint64_t bound) {
    return random_below(&self->random, bound);
}

static void write_on_device(const held *each) {
    require_ok(
        tally_sim_launch(sim.device, each->stream, TALLY_SIM_WRITE, each->block, each->size));
}

static void allocate(worker *self, held *each) {
    *each = (held){.home = roll(self, 4) == 0 ? &sim : &cpu,
                   .size = (uint64_t)random_size(&self->random, roll(self, 16) == 0 ? 23 : 16),
                   .stream = self->stream,
                   .stamp = (unsigned char)roll(self, 256)};
    void *block = NULL;
    require_ok(tally_default_allocator(each->home->device, &each->maker));
    const tally_status status = tally_alloc(each->maker, each->size, 0, each->stream, &block);
    if (status == TALLY_ERROR_OUT_OF_MEMORY && each->home == &sim) {
        ooms++;
        return;
    }
    require_ok(status);
    each->home->allocs++;
    each->block = block;
    if (each->home == &sim)
        write_on_device(each);
    else
        each->block[0] = each->block[each->size - 1] = each->stamp;
}

static void release(const worker *self, held *each) {
    if (each->home == &cpu) {
        require(each->block[0] == each->stamp && each->block[each->size - 1] == each->stamp);
    } else if (each->stream != self->stream) {
        require_ok(tally_declare_use(each->maker, each->block, self->stream));
        require_ok(tally_sim_order(sim.device, self->stream, each->stream));
        each->stream = self->stream;
        write_on_device(each);
    }
    require_ok(tally_default_free(each->block));
    each->home->frees++;
    each->block = NULL;
}

static void trade(worker *self, held *each) {
    const size_t index = roll(self, MAILBOXES);
    require(pthread_mutex_lock(&mailboxes[index].lock) == 0);
    const held received = mailboxes[index].letter;
    mailboxes[index].letter = *each;
    require(pthread_mutex_unlock(&mailboxes[index].lock) == 0);
    *each = received;
}

static tally_allocator *pick_allocator(worker *self, const target *home) {
    tally_allocator *const choices[] = {home->built_in, home->second_pool, home->wrapper};
    return choices[roll(self, COUNT_OF(choices))];
}

static void read_the_books(tally_allocator *allocator) {
    tally_stats s = TALLY_INIT(tally_stats);
    require_ok(tally_get_stats(allocator, &s));
    require(s.committed.all.current ==
            s.allocated.all.current + s.pending.all.current + s.cached.all.current);
    require(s.blocks.all.current == s.num_allocs - s.num_frees);
}

static void fork_and_allocate(const worker *self) {
    const pid_t child = fork_mortal();
    if (child != 0) {
        require(status_of_child(child) == 0);
        forks++;
        return;
    }
    worker copy = *self;
    for (held *each = copy.slots; each < copy.slots + SLOTS; each++) {
        if (each->block != NULL)
            release(&copy, each);
        allocate(&copy, each);
    }
    require_ok(tally_trim(cpu.built_in));
    require_ok(tally_verify(cpu.built_in));
    require_ok(tally_verify(sim.built_in));
    char own_trace[64];
    snprintf(own_trace, sizeof own_trace, "stress.tally.%d", getpid());
    unlink(scratch_path(own_trace));
    _exit(0);
}

static void toggle_scope(worker *self, tally_allocator *allocator) {
    if (self->scope == NULL) {
        require_ok(tally_scope_open(allocator, &self->scope));
        return;
    }
    tally_scope_stats seen = TALLY_INIT(tally_scope_stats);
    require_ok(tally_scope_close(self->scope, &seen));
    require(seen.blocks.net == seen.num_allocs - seen.num_frees &&
            seen.blocks.peak >= seen.blocks.net);
    self->scope = NULL;
}

static void start_recording(worker *self) {
    static const char *const options[] = {"stacks:none", "last:1000,stacks:none", "stacks:native"};
    const tally_status status =
        tally_record_start(scratch_path("stress.tally"), options[roll(self, COUNT_OF(options))]);
    require(status == TALLY_OK || status == TALLY_ERROR_IN_USE);
    recordings += status == TALLY_OK;
}

static void stop_recording(void) {
    const tally_status status = tally_record_stop();
    require(status == TALLY_OK || status == TALLY_ERROR_INVALID_ARGUMENT);
}

static void do_something_rare(worker *self) {
    const target *home = roll(self, 2) ? &cpu : &sim;
    tally_allocator *allocator = pick_allocator(self, home);
    const uint64_t choice = roll(self, 16);
    if (choice < 1)
        require_ok(tally_trim(allocator));
    else if (choice < 4)
        require_ok(tally_set_device_override(home->device, roll(self, 2) ? allocator : NULL, NULL));
    else if (choice < 7)
        toggle_scope(self, allocator);
    else if (choice < 9)
        require_ok(tally_set_thread_tag(allocator, roll(self, 8) == 0 ? "tagged" : NULL, NULL));
    else if (choice < 10)
        start_recording(self);
    else if (choice < 13)
        stop_recording();
    else if (choice < 14)
        require_ok(tally_step(0));
    else if (choice < 15)
        require_ok(tally_verify(allocator));
    else
        require_ok(tally_get_budget(home->device, GIB, 0, &(tally_budget)TALLY_INIT(tally_budget)));
}

static void operate(worker *self) {
    held *each = &self->slots[roll(self, SLOTS)];
    if (roll(self, RARE_ONE_IN) == 0) {
        const bool does_fork = roll(self, FORK_ONE_IN) == 0;
        require((does_fork && IS_SANITIZED ? pthread_rwlock_wrlock
                                           : pthread_rwlock_rdlock)(&rare_calls) == 0);
        if (does_fork)
            fork_and_allocate(self);
        else
            do_something_rare(self);
        require(pthread_rwlock_unlock(&rare_calls) == 0);
    } else if (roll(self, 64) == 0) {
        read_the_books(pick_allocator(self, roll(self, 2) ? &cpu : &sim));
    } else if (each->block == NULL) {
        allocate(self, each);
    } else {
        if (roll(self, 4) == 0)
            trade(self, each);
        if (each->block != NULL)
            release(self, each);
    }
}

static pthread_barrier_t together;

static void *work(void *self) {
    pthread_barrier_wait(&together);
    for (int64_t i = 0; i < operations / ROUNDS / THREADS; i++)
        operate(self);
    pthread_barrier_wait(&together);
    return NULL;
}

static void check_counts(const target *home) {
    const tally_stats first = stats_of(home->built_in), second = stats_of(home->second_pool);
    assert_is(first.num_allocs + second.num_allocs, home->allocs);
    assert_is(first.num_frees + second.num_frees, home->frees);
    assert_ok(tally_verify(home->wrapper));
    assert_ok(tally_verify(home->second_pool));
}

static void run_round(void) {
    for (worker *each = workers; each < workers + THREADS; each++)
        require(pthread_create(&each->thread, NULL, work, each) == 0);
    for (worker *each = workers; each < workers + THREADS; each++)
        require(pthread_join(each->thread, NULL) == 0);
    stop_recording();
    check_counts(&cpu);
    check_counts(&sim);
    tally_sim_report report = TALLY_INIT(tally_sim_report);
    assert_ok(tally_sim_get_report(sim.device, &report));
    assert_string_equal(report.first_misuse, "");
    assert_is(committed_of(sim.built_in) + committed_of(sim.second_pool), report.used_bytes);
}

static int64_t resident_bytes(void) {
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    require(file != NULL && fgets(text, sizeof text, file) != NULL && fclose(file) == 0);
    return strtoll(strchr(text, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void open_target(target *home) {
    assert_ok(tally_default_allocator(home->device, &home->built_in));
    assert_ok(tally_pool_create(home->device, "cache_limit:16MiB", &home->second_pool));
    assert_ok(tally_counting_create(home->built_in, &home->wrapper));
}

static void close_target(const target *home) {
    assert_ok(tally_set_device_override(home->device, NULL, NULL));
    assert_ok(tally_allocator_destroy(home->wrapper));
    assert_ok(tally_allocator_destroy(home->second_pool));
    assert_ok(tally_device_close(home->device));
}

static void give_everything_back(void) {
    for (worker *each = workers; each < workers + THREADS; each++) {
        for (size_t i = 0; i < SLOTS; i++)
            if (each->slots[i].block != NULL)
                release(each, &each->slots[i]);
        if (each->scope != NULL)
            toggle_scope(each, NULL);
    }
    for (size_t i = 0; i < MAILBOXES; i++)
        if (mailboxes[i].letter.block != NULL)
            release(workers, &mailboxes[i].letter);
}

static void host_memory_stays_flat_and_the_books_true(void **state) {
    (void)state;
    assert_ok(tally_sim_open("capacity:20MiB,lag:64", &sim.device));
    open_target(&cpu);
    open_target(&sim);
    require(pthread_barrier_init(&together, NULL, THREADS) == 0);
    for (size_t i = 0; i < MAILBOXES; i++)
        require(pthread_mutex_init(&mailboxes[i].lock, NULL) == 0);
    for (size_t i = 0; i < THREADS; i++)
        workers[i] =
            (worker){.random = first_seed() * THREADS + i, .stream = stream_number(i % STREAMS)};

    int64_t warm_records = 0, warm_resident = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        run_round();
        const struct mallinfo2 heap = mallinfo2();
        const int64_t records = (int64_t)(heap.uordblks + heap.hblkhd);
        assert_ok(tally_trim(cpu.built_in));
        assert_ok(tally_trim(cpu.second_pool));
        const int64_t blocks = committed_of(cpu.built_in) + committed_of(cpu.second_pool);
        const int64_t resident = resident_bytes();
        print_message("%11" PRId64 " operations: %" PRId64 " KiB from malloc, %" PRId64
                      " KiB resident\n",
                      operations / ROUNDS * round, records / KIB, resident / KIB);
        if (round <= WARM_ROUNDS) {
            warm_records = records > warm_records ? records : warm_records;
            warm_resident = resident > warm_resident ? resident : warm_resident;
        } else if (!IS_SANITIZED) {
            assert_at_most(records, warm_records + 512 * KIB);
            assert_at_most(resident, warm_resident + blocks + 4 * MIB);
        }
    }
    print_message("%" PRId64 " forks, %" PRId64 " recordings, %" PRId64 " times out of memory\n",
                  (int64_t)forks, (int64_t)recordings, (int64_t)ooms);
    assert_true(forks > 0 && recordings > 0);
    give_everything_back();
    close_target(&cpu);
    close_target(&sim);
}

int main(int argc, char **argv) {
    (void)scratch_folder();
    operations = argc > 1 ? strtoll(argv[1], NULL, 10) : operations;
    const struct CMUnitTest stress[] = {
        cmocka_unit_test(host_memory_stays_flat_and_the_books_true)};
    return cmocka_run_group_tests(stress, NULL, NULL);
}
