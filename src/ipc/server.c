#include "ipc/server.h"

#include "base/fork.h"
#include "ipc/channel.h"
#include "ipc/exports.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { PAUSE_MICROSECONDS = 10000 };

typedef struct hold {
    uint64_t key;
    th_export *export;
} hold;

typedef struct importer {
    th_link link;
    int channel;
    TH_ARRAY(hold) holds;
} importer;

static struct {
    th_lock lock; /* held while the thread is not asleep */
    th_fork_guard fork_guard;
    bool is_running;
    uint64_t name;
    int listener, poller;
    th_list importers;
} server;

static void dismiss(importer *self) {
    for (size_t i = 0; i < self->holds.count; i++)
        th_export_drop(self->holds.items[i].export);
    (void)close(self->channel);
    th_list_remove(&server.importers, &self->link);
    free(self->holds.items);
    free(self);
}

static bool watch(int descriptor, importer *owner) {
    struct epoll_event wish = {.events = EPOLLIN, .data.ptr = owner};
    return epoll_ctl(server.poller, EPOLL_CTL_ADD, descriptor, &wish) == 0;
}

/* False if the process lacks descriptors or memory, so that trying again at once is futile. */
static bool admit(void) {
    const int channel = th_channel_accept(server.listener);
    if (channel == TH_NO_DESCRIPTOR)
        return errno == EAGAIN || errno == EACCES;
    importer *self = calloc(1, sizeof *self);
    if (self == NULL || !watch(channel, self)) {
        (void)close(channel);
        free(self);
        return false;
    }
    self->channel = channel;
    th_list_append(&server.importers, &self->link);
    return true;
}

static tally_status open_block(importer *self, const th_export_name *name,
                               th_export_answer *answer) {
    th_export *held = NULL;
    TH_TRY(TH_ARRAY_RESERVE(&self->holds, self->holds.count + 1));
    TH_TRY(th_export_hold(name, &held));
    const tally_status status = th_export_describe(held, answer);
    if (status == TALLY_OK)
        self->holds.items[self->holds.count++] = (hold){name->key, held};
    else
        th_export_drop(held);
    return status;
}

static tally_status work_out(importer *self, const th_export_question *question,
                             th_export_answer *answer, int *descriptor) {
    if (question->kind == TH_ASK_OPEN)
        return open_block(self, &question->name, answer);
    for (size_t i = self->holds.count; i-- > 0;) {
        hold *found = &self->holds.items[i];
        if (found->key != question->name.key)
            continue;
        if (question->kind == TH_ASK_EXTENT)
            return th_export_extent(found->export, question->extent, answer, descriptor);
        th_export_drop(found->export);
        *found = self->holds.items[--self->holds.count];
        return TALLY_OK;
    }
    return th_fail(TALLY_ERROR_UNKNOWN_POINTER, "the block is not open");
}

/* False if the importer has gone, or does not keep to the protocol. */
static bool answer_one(importer *self) {
    th_export_question question;
    if (!th_channel_receive(self->channel, &question, sizeof question, NULL))
        return errno == EAGAIN;
    th_export_answer answer = {0};
    int descriptor = TH_NO_DESCRIPTOR;
    answer.status = work_out(self, &question, &answer, &descriptor);
    if (answer.status != TALLY_OK) {
        (void)snprintf(answer.message, sizeof answer.message, "%s", tally_last_error());
        descriptor = TH_NO_DESCRIPTOR;
    }
    const bool is_sent = th_channel_send(self->channel, &answer, sizeof answer, descriptor);
    if (descriptor != TH_NO_DESCRIPTOR)
        (void)close(descriptor);
    return is_sent;
}

static bool attend(importer *self) {
    if (self == NULL)
        return admit();
    if (!answer_one(self)) {
        /* Closing is not enough while a child that is about to exec holds a copy. */
        (void)epoll_ctl(server.poller, EPOLL_CTL_DEL, self->channel, NULL);
        dismiss(self);
    }
    return true;
}

static void *serve(void *unused) {
    struct epoll_event ready;
    int count = 0;
    while ((count = (int)TEMP_FAILURE_RETRY(epoll_wait(server.poller, &ready, 1, -1))) >= 0) {
        th_lock_acquire(&server.lock);
        const bool may_go_on = count == 0 || attend(ready.data.ptr);
        th_lock_release(&server.lock);
        if (!may_go_on)
            (void)usleep(PAUSE_MICROSECONDS);
    }
    return unused;
}

static void close_descriptors(void) {
    (void)close(server.listener);
    (void)close(server.poller);
}

/* The program's signals are not for this thread. */
static bool start_thread(void) {
    sigset_t all, former;
    pthread_t thread;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &former);
    const int error = pthread_create(&thread, NULL, serve, NULL);
    (void)pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (error == 0) {
        (void)pthread_setname_np(thread, "tallyheap-ipc");
        (void)pthread_detach(thread);
    }
    errno = error;
    return error == 0;
}

static tally_status start(void) {
    TH_TRY(th_fill_with_secret(&server.name, sizeof server.name));
    server.poller = epoll_create1(EPOLL_CLOEXEC);
    server.listener = server.poller >= 0 ? th_channel_listen(server.name) : TH_NO_DESCRIPTOR;
    server.is_running = server.listener >= 0 && watch(server.listener, NULL) && start_thread();
    if (server.is_running)
        return TALLY_OK;
    const int cause = errno;
    close_descriptors();
    return th_fail(TALLY_ERROR_UNSUPPORTED, "cannot export: cannot listen for importers: %s",
                   strerror(cause));
}

/* The importers are the parent's, and so is the thread. */
static void after_fork_in_child(th_fork_guard *guard) {
    (void)guard;
    TH_LIST_EACH(importer, each, &server.importers)
        dismiss(each);
    if (server.is_running)
        close_descriptors();
    server.is_running = false;
}

static void guard_server(void) {
    th_fork_guard_add(&server.fork_guard, &server.lock, TH_RANK_POOL, after_fork_in_child);
}

tally_status th_export_server_start(uint64_t *channel) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_server);
    th_lock_acquire(&server.lock);
    const tally_status status = server.is_running ? TALLY_OK : start();
    *channel = server.name;
    th_lock_release(&server.lock);
    return status;
}
