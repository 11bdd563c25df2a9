#include "late_queues.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_QUEUES = 16, MOST_WAITING = 8192 };

typedef struct entry {
    late_work work;
    late_mark after;
} entry;

struct late_queue {
    entry ring[MOST_WAITING];
    size_t submitted, done;
    late_work recorded[MOST_WAITING];
    size_t recorded_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static late_queue queues[MOST_QUEUES];
static _Atomic size_t queue_count = 1;

late_queue *late_queue_create(void) {
    const size_t index = queue_count++;
    if (index >= MOST_QUEUES)
        abort();
    return &queues[index];
}

static void run_to(late_mark mark) {
    while (mark.queue != NULL && mark.queue->done < mark.position) {
        const entry *next = &mark.queue->ring[mark.queue->done++ % MOST_WAITING];
        run_to(next->work.after != NULL ? *next->work.after : next->after);
        if (next->work.opens)
            mprotect(next->work.target, next->work.size, PROT_READ | PROT_WRITE);
        else if (next->work.source != NULL)
            memcpy(next->work.target, next->work.source, next->work.size);
        else if (next->work.size > 0)
            memset(next->work.target, next->work.byte, next->work.size);
    }
}

static void append(late_queue *queue, entry item) {
    if (queue->submitted - queue->done == MOST_WAITING)
        run_to((late_mark){queue, queue->done + 1});
    queue->ring[queue->submitted++ % MOST_WAITING] = item;
}

static void submit(late_queue *queue, entry item) {
    pthread_mutex_lock(&lock);
    append(queue != NULL ? queue : queues, item);
    pthread_mutex_unlock(&lock);
}

static void flush(late_queue *queue) {
    for (size_t i = 0; i < queue->recorded_count; i++)
        append(queue, (entry){.work = queue->recorded[i]});
    queue->recorded_count = 0;
}

void late_record(late_queue *queue, late_work work) {
    queue = queue != NULL ? queue : queues;
    pthread_mutex_lock(&lock);
    if (queue->recorded_count == MOST_WAITING)
        flush(queue);
    queue->recorded[queue->recorded_count++] = work;
    pthread_mutex_unlock(&lock);
}

void late_flush(late_queue *queue) {
    pthread_mutex_lock(&lock);
    flush(queue != NULL ? queue : queues);
    pthread_mutex_unlock(&lock);
}

void late_flush_all(void) {
    for (size_t i = 0; i < queue_count; i++)
        late_flush(&queues[i]);
}

void late_submit(late_queue *queue, late_work work) {
    submit(queue, (entry){.work = work});
}

void late_submit_wait(late_queue *queue, late_mark mark) {
    submit(queue, (entry){.after = mark});
}

late_mark late_end_of(late_queue *queue) {
    queue = queue != NULL ? queue : queues;
    pthread_mutex_lock(&lock);
    const late_mark end = {queue, queue->submitted};
    pthread_mutex_unlock(&lock);
    return end;
}

bool late_is_passed(late_mark mark) {
    pthread_mutex_lock(&lock);
    const bool is_passed = mark.queue == NULL || mark.queue->done >= mark.position;
    pthread_mutex_unlock(&lock);
    return is_passed;
}

void late_run_to(late_mark mark) {
    pthread_mutex_lock(&lock);
    run_to(mark);
    pthread_mutex_unlock(&lock);
}

void late_run_all(void) {
    for (size_t i = 0; i < queue_count; i++)
        late_run_to(late_end_of(&queues[i]));
}
