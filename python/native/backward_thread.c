#include "backward_thread.h"

#include "python_stack.h"

#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>

/* A stack holds copies of its texts, since after a failure backward() may return while another
 * device's work goes on. */
typedef struct stack {
    uint64_t version, count;
    size_t text_size;
    uint64_t lines[TH_BACKWARD_MAX_FRAMES];
    char text[32768]; /* each frame's file and function */
} stack;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static stack shared;
static _Atomic int callers;
static _Thread_local stack own;

/* A thread that a hook starts inherits the name of autograd's. */
static bool is_started_by_python(void) {
    tally_frame frames[TH_BACKWARD_MAX_FRAMES];
    const uint64_t count = th_python_stack(frames, TH_BACKWARD_MAX_FRAMES);
    const char *outermost = count > 0 ? frames[count - 1].function : NULL;
    return outermost && strcmp(outermost, "_bootstrap") == 0;
}

bool th_is_backward_thread(void) {
    /* As torch/csrc/autograd/engine.cpp names them, before they take any work. */
    static const char prefix[] = "pt_autograd_";
    static _Thread_local enum { UNKNOWN, YES, NO } answer;
    if (answer == UNKNOWN) {
        char name[16] = "";
        (void)prctl(PR_GET_NAME, name);
        answer =
            strncmp(name, prefix, sizeof prefix - 1) == 0 && !is_started_by_python() ? YES : NO;
    }
    return answer == YES;
}

static bool add_text(stack *to, const char *text) {
    text = text ? text : "";
    const size_t size = strlen(text) + 1;
    if (size > sizeof to->text - to->text_size)
        return false;
    memcpy(to->text + to->text_size, text, size);
    to->text_size += size;
    return true;
}

static void copy(stack *to, const stack *from) {
    memcpy(to, from, offsetof(stack, text) + from->text_size);
}

static bool is_same(const stack *one, const stack *other) {
    return one->count == other->count && one->text_size == other->text_size &&
           memcmp(one->lines, other->lines, one->count * sizeof *one->lines) == 0 &&
           memcmp(one->text, other->text, one->text_size) == 0;
}

static void start_afresh(void) {
    (void)pthread_mutex_init(&mutex, NULL);
    callers = 0;
}

static void guard_forks(void) {
    (void)pthread_atfork(NULL, NULL, start_afresh);
}

void th_backward_begin(const tally_frame *frames, uint64_t count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_forks);
    own.count = own.text_size = 0;
    for (; own.count < count && add_text(&own, frames->file) && add_text(&own, frames->function);
         frames++)
        own.lines[own.count++] = frames->line;
    pthread_mutex_lock(&mutex);
    own.version = ++shared.version;
    if (callers++ == 0)
        copy(&shared, &own);
    else if (!is_same(&shared, &own))
        shared.count = 0;
    pthread_mutex_unlock(&mutex);
}

void th_backward_end(void) {
    pthread_mutex_lock(&mutex);
    if (callers > 0 && --callers == 0) {
        shared.count = 0;
        shared.version++;
    }
    pthread_mutex_unlock(&mutex);
}

bool th_backward_is_running(void) {
    return callers > 0;
}

uint64_t th_backward_callers(tally_frame *frames, uint64_t capacity) {
    if (!th_is_backward_thread())
        return 0;
    pthread_mutex_lock(&mutex);
    if (own.version != shared.version)
        copy(&own, &shared);
    pthread_mutex_unlock(&mutex);
    uint64_t count = 0;
    for (const char *file = own.text; count < own.count && count < capacity; count++) {
        const char *function = file + strlen(file) + 1;
        frames[count] = (tally_frame){file, function, own.lines[count]};
        file = function + strlen(function) + 1;
    }
    return count;
}
