/* Takes the system calls that the command's filter traps. safetensors, for one, renames its files
 * with an inline instruction. */
#include "dry_run/guard/view.h"

#include <signal.h>
#include <ucontext.h>

static void make_trapped_call(int signal, siginfo_t *cause, void *context) {
    (void)signal;
    if (cause->si_code <= 0)
        return; /* a process sent it */
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    greg_t *in = machine->gregs;
    const long arguments[6] = {in[REG_RDI], in[REG_RSI], in[REG_RDX], in[REG_R10], in[REG_R8]};
    in[REG_RAX] = th_system_call(cause->si_syscall, arguments);
#else
    long arguments[6] = {0};
    for (int i = 0; i < 5; i++)
        arguments[i] = (long)machine->regs[i];
    machine->regs[0] = (unsigned long)th_system_call(cause->si_syscall, arguments);
#endif
}

/* The program may neither take SIGSYS nor block it: the kernel would end it at the next trap. */
TH_REPLACE(int, sigaction, int signal, const struct sigaction *action, struct sigaction *old) {
    TH_NEXT(sigaction);
    const bool is_guards = action != NULL && action->sa_sigaction == make_trapped_call;
    return next(signal, signal == SIGSYS && !is_guards ? NULL : action, old);
}

static const sigset_t *without_sigsys(int how, const sigset_t *signals, sigset_t *fewer) {
    if (signals == NULL || how == SIG_UNBLOCK)
        return signals;
    *fewer = *signals;
    (void)sigdelset(fewer, SIGSYS);
    return fewer;
}

TH_REPLACE(int, sigprocmask, int how, const sigset_t *signals, sigset_t *old) {
    TH_NEXT(sigprocmask);
    return next(how, without_sigsys(how, signals, &(sigset_t){0}), old);
}

TH_REPLACE(int, pthread_sigmask, int how, const sigset_t *signals, sigset_t *old) {
    TH_NEXT(pthread_sigmask);
    return next(how, without_sigsys(how, signals, &(sigset_t){0}), old);
}

__attribute__((constructor)) static void take_traps(void) {
    (void)th_store_folder();
    const struct sigaction action = {.sa_sigaction = make_trapped_call,
                                     .sa_flags = SA_SIGINFO | SA_NODEFER};
    (void)th_libc_sigaction(SIGSYS, &action, NULL);
    sigset_t trap;
    (void)sigemptyset(&trap);
    (void)sigaddset(&trap, SIGSYS);
    /* Calling both also finds libc's now, since dlsym is not for signal handlers. */
    (void)th_libc_sigprocmask(SIG_UNBLOCK, &trap, NULL);
    (void)th_libc_pthread_sigmask(SIG_UNBLOCK, &trap, NULL);
}
