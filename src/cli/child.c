#include "cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SHELL_SIGNAL_BASE = 128 };

/* What the program would have inherited without us. */
typedef struct inheritance {
    sigset_t mask;
    struct sigaction on_child;
} inheritance;

static int interruption;

static bool asks_to_end(int number) {
    return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

/* All but job control, which must stop and resume us together with the program. */
static sigset_t awaited_signals(void) {
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigdelset(&signals, SIGCONT);
    return signals;
}

static bool should_pass_on(const siginfo_t *signal_info, pid_t child) {
    int number = signal_info->si_signo;
    /* A terminal signals the whole group, so the program has these already. */
    if (signal_info->si_code == SI_KERNEL)
        return number != SIGINT && number != SIGQUIT && number != SIGWINCH;
    return signal_info->si_pid != child;
}

static _Noreturn void become_program(char **argv, const th_child_hooks *hooks,
                                     const inheritance *inherited, pid_t parent, int failure_pipe) {
    /* SIGKILL cannot be passed on, so have the kernel do it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    sigaction(SIGCHLD, &inherited->on_child, NULL);
    sigprocmask(SIG_SETMASK, &inherited->mask, NULL);
    if (!hooks || hooks->enter(hooks->context))
        execvp(argv[0], argv);
    int error = errno ? errno : ECANCELED;
    _exit(write(failure_pipe, &error, sizeof error) < 0 ? 2 : 1);
}

static int wait_for(pid_t child, const th_child_hooks *hooks, const sigset_t *signals) {
    static const struct timespec pause = {.tv_nsec = 50000000};
    for (;;) {
        siginfo_t signal_info;
        int number = sigtimedwait(signals, &signal_info, hooks ? &pause : NULL);
        interruption = asks_to_end(number) ? number : interruption;
        if (hooks && !hooks->watch(hooks->context))
            kill(child, SIGKILL);
        int wait_status = 0;
        if (number == SIGCHLD) {
            if (waitpid(child, &wait_status, WNOHANG) == child)
                return wait_status;
        } else if (number > 0 && should_pass_on(&signal_info, child)) {
            kill(child, number);
        }
    }
}

bool th_child_run(char **argv, const th_child_hooks *hooks, int *wait_status) {
    /* A successful exec closes this pipe, and a failed one sends its errno. */
    int failure_pipe[2];
    if (pipe2(failure_pipe, O_CLOEXEC) != 0)
        return false;

    static inheritance inherited;
    static bool has_inherited;
    sigset_t signals = awaited_signals();
    if (!has_inherited) {
        sigprocmask(SIG_BLOCK, &signals, &inherited.mask);
        /* Left ignored, SIGCHLD would make the kernel discard the exit status. */
        sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited.on_child);
        has_inherited = true;
    }

    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        become_program(argv, hooks, &inherited, parent, failure_pipe[1]);
    int error = child < 0 ? errno : 0;
    close(failure_pipe[1]);
    if (child > 0 && read(failure_pipe[0], &error, sizeof error) != (ssize_t)sizeof error)
        error = 0;
    close(failure_pipe[0]);
    if (child > 0)
        *wait_status = wait_for(child, hooks, &signals);
    errno = error;
    return error == 0;
}

int th_child_interruption(void) {
    return interruption;
}

int th_child_mirror_end(int wait_status) {
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    int number = WTERMSIG(wait_status);
    prctl(PR_SET_DUMPABLE, 0); /* our core dump would overwrite the program's */
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, number);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(number);
    /* Process 1 of a container survives its own signals. */
    return SHELL_SIGNAL_BASE + number;
}
