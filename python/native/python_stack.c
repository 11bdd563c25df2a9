/* A stack callback for CPython. Where it cannot read the frames by itself, it takes the GIL and
 * asks. */
#include "python_stack.h"

#include "backward_thread.h"
#include "python_api.h"
#include "python_frames.h"
#include "python_lines.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static object *file_attribute, *function_attribute;

/* The text belongs to the code, which lives as long as its frame is running. */
static const char *text_of(object *code, object *attribute) {
    object *value = PyObject_GetAttr(code, attribute);
    const char *text = value ? PyUnicode_AsUTF8(value) : NULL;
    Py_DecRef(value);
    if (!text)
        PyErr_Clear();
    return text;
}

static uint64_t walk(void *thread, tally_frame *frames, uint64_t capacity) {
    uint64_t count = 0;
    object *frame = PyThreadState_GetFrame(thread);
    while (frame && count < capacity) {
        object *code = PyFrame_GetCode(frame);
        const int line = PyFrame_GetLineNumber(frame);
        frames[count++] =
            (tally_frame){text_of(code, file_attribute), text_of(code, function_attribute),
                          line > 0 ? (uint64_t)line : 0};
        object *caller = PyFrame_GetBack(frame);
        Py_DecRef(code);
        Py_DecRef(frame);
        frame = caller;
    }
    Py_DecRef(frame);
    return count;
}

static uint64_t walk_with_gil(void *thread, tally_frame *frames, uint64_t capacity) {
    const int former = PyGILState_Ensure();
    object *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    /* A collection would run finalizers in the middle of an operator. */
    const int was_collecting = PyGC_Disable ? PyGC_Disable() : 0;
    const uint64_t count = walk(thread, frames, capacity);
    if (was_collecting)
        PyGC_Enable();
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(former);
    return count;
}

static const th_python_layout *layout;
static atomic_bool may_wait = true;
/* As Python ends, it frees the frames of its daemon threads, which may still be running. */
static atomic_int readers;
static atomic_bool is_ending;
static pthread_t ending_thread;

uint64_t th_python_stack(tally_frame *frames, uint64_t capacity) {
    /* A framework's own worker has no frames, and its master may hold the GIL while it waits. */
    void *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    if (!thread)
        return 0;
    if (!layout)
        return may_wait || PyGILState_Check() ? walk_with_gil(thread, frames, capacity) : 0;
    readers++;
    const bool is_safe = !is_ending || pthread_equal(ending_thread, pthread_self());
    const uint64_t count = is_safe ? th_python_frames_read(layout, thread, frames, capacity) : 0;
    readers--;
    return count;
}

/* A dry run puts frames of its own around each kernel, which a real run would not have. */
static uint64_t drop_dry_run_frames(tally_frame *frames, uint64_t count) {
    uint64_t first = 0;
    while (first < count && frames[first].file && strstr(frames[first].file, "tallyheap/_dry_run/"))
        first++;
    if (first)
        memmove(frames, frames + first, (count - first) * sizeof *frames);
    return count - first;
}

static bool is_dry_run;

static uint64_t whole_stack(tally_frame *frames, uint64_t capacity) {
    uint64_t own = th_python_stack(frames, capacity);
    if (is_dry_run)
        own = drop_dry_run_frames(frames, own);
    return own + th_backward_callers(frames + own, capacity - own);
}

static void forget_readers(void) {
    readers = 0;
}

static bool is_same_text(const char *one, const char *other) {
    return !one || !other || strcmp(one, other) == 0;
}

/* A vendor's build of Python may differ from the release that it is named after. */
static bool agrees_with_python(const th_python_layout *candidate) {
    enum { DEPTH = 8 };
    tally_frame read[DEPTH], told[DEPTH];
    void *thread = PyGILState_GetThisThreadState();
    const uint64_t count = walk_with_gil(thread, told, DEPTH);
    bool agrees = th_python_frames_read(candidate, thread, read, DEPTH) == count;
    for (uint64_t i = 0; i < count && agrees; i++)
        agrees = read[i].line == told[i].line && is_same_text(read[i].file, told[i].file) &&
                 is_same_text(read[i].function, told[i].function);
    return agrees;
}

/* Python 3.9 has no such table, and its own search is quick. */
static void prepare_lines(void) {
    object *frame = PyThreadState_GetFrame(PyGILState_GetThisThreadState());
    object *code = frame ? PyFrame_GetCode(frame) : NULL;
    object *table = code ? PyObject_GetAttrString(code, "co_linetable") : NULL;
    if (table)
        th_python_lines_prepare(code, table);
    PyErr_Clear();
    Py_DecRef(table);
    Py_DecRef(code);
    Py_DecRef(frame);
}

/* The caller of these holds the GIL. The second runs among Python's exit handlers. */
TALLY_API void th_python_stack_install(void);
TALLY_API void th_python_stack_end(void);
/* For events that come under a lock for which a thread with the GIL may wait. False if that costs
 * their stacks. */
TALLY_API bool th_python_stack_never_wait(void);

bool th_python_stack_never_wait(void) {
    may_wait = false;
    return th_python_layout_find() != NULL;
}

void th_python_stack_install(void) {
    file_attribute = PyUnicode_InternFromString("co_filename");
    function_attribute = PyUnicode_InternFromString("co_name");
    if (!file_attribute || !function_attribute)
        return;
    const th_python_layout *candidate = th_python_layout_find();
    if (candidate)
        prepare_lines();
    if (candidate && agrees_with_python(candidate) &&
        pthread_atfork(NULL, NULL, forget_readers) == 0)
        layout = candidate;
    is_dry_run = getenv("_TALLYHEAP_DRY_RUN") != NULL;
    (void)tally_set_stack_callback(whole_stack);
}

void th_python_stack_end(void) {
    ending_thread = pthread_self();
    is_ending = true;
    while (readers > 0)
        sched_yield();
}
