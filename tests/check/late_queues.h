/* Queues over host memory that run work only when somebody waits for it. */
#ifndef TESTS_CHECK_LATE_QUEUES_H
#define TESTS_CHECK_LATE_QUEUES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct late_queue late_queue;

/* A place in a queue. Zero is one that has been passed. */
typedef struct late_mark {
    late_queue *queue;
    size_t position;
} late_mark;

/* Runs up to `after`, then makes the target accessible if `opens` is set, or else copies from
 * `source`, or fills with `byte` if that is NULL. */
typedef struct late_work {
    const late_mark *after; /* read when the work runs */
    void *target;
    const void *source;
    uint8_t byte;
    bool opens;
    uint64_t size;
} late_work;

/* Queues last as long as the process. NULL is the default queue. */
late_queue *late_queue_create(void);
void late_submit(late_queue *queue, late_work work);
void late_submit_wait(late_queue *queue, late_mark mark);
/* Keeps work aside, where no mark covers it, until a flush. */
void late_record(late_queue *queue, late_work work);
void late_flush(late_queue *queue);
void late_flush_all(void);
late_mark late_end_of(late_queue *queue);
bool late_is_passed(late_mark mark);
void late_run_to(late_mark mark);
void late_run_all(void);

#endif
