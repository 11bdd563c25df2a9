#include "base/write.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static int write_all(int descriptor, const char *bytes, size_t size) {
    while (size > 0) {
        const ssize_t written = write(descriptor, bytes, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written < 0 ? errno : ENOSPC;
        bytes += written;
        size -= (size_t)written;
    }
    return 0;
}

int th_write_quietly(int descriptor, const void *bytes, size_t size) {
    sigset_t signals;
    sigset_t former;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    sigaddset(&signals, SIGPIPE);
    (void)pthread_sigmask(SIG_BLOCK, &signals, &former);
    const int error = write_all(descriptor, bytes, size);
    if (error == EFBIG || error == EPIPE) {
        sigdelset(&signals, error == EFBIG ? SIGPIPE : SIGXFSZ);
        (void)sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    (void)pthread_sigmask(SIG_SETMASK, &former, NULL);
    return error;
}
