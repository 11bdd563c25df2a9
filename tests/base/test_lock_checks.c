/* Each misuse of a lock ends a child process, with its reason on standard error. */
#include "base/fork.h"
#include "support/check.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static th_lock device, pool, other_pool;

static void take_in_order(void) {
    th_lock_acquire(&device);
    th_lock_acquire(&pool);
    th_lock_release(&device);
    th_lock_check_held(&pool);
    th_lock_release(&pool);
    th_lock_check_none_held();
}

static void take_in_reverse(void) {
    th_lock_acquire(&pool);
    th_lock_acquire(&device);
}

static void take_two_of_a_rank(void) {
    th_lock_acquire(&pool);
    th_lock_acquire(&other_pool);
}

static void count_on_another_lock(void) {
    th_lock_acquire(&pool);
    th_lock_check_held(&other_pool);
}

static void wait_under_a_lock(void) {
    th_lock_acquire(&device);
    th_lock_check_none_held();
}

static void expect(void (*act)(void), const char *complaint) {
    int ends[2];
    assert_is(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGILL, SIG_DFL); /* cmocka has a handler */
        dup2(ends[1], STDERR_FILENO);
        act();
        _exit(0);
    }
    close(ends[1]);
    int status = 0;
    char text[256] = "";
    waitpid(child, &status, 0);
    assert_is(read(ends[0], text, sizeof text - 1) > 0, complaint != NULL);
    assert_is(status != 0, complaint != NULL);
    assert_contains(text, complaint != NULL ? complaint : "");
    close(ends[0]);
}

static void misuse_is_stopped_and_named(void **state) {
    (void)state;
    static th_fork_guard guards[3];
    th_fork_guard_add(&guards[0], &device, TH_RANK_DEVICE, NULL);
    th_fork_guard_add(&guards[1], &pool, TH_RANK_POOL, NULL);
    th_fork_guard_add(&guards[2], &other_pool, TH_RANK_POOL, NULL);
    expect(take_in_order, NULL);
    expect(take_in_reverse, "out of order");
    expect(take_two_of_a_rank, "out of order");
    expect(count_on_another_lock, "must be held");
    expect(wait_under_a_lock, "wait for a device");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(misuse_is_stopped_and_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
