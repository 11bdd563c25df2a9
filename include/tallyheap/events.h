/* Watching the pools: a stream of events, step marks, and recording to a file. */
#ifndef TALLYHEAP_EVENTS_H
#define TALLYHEAP_EVENTS_H

#include <tallyheap/streams.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Events ---- */

/* Each kind names the fields that it sets. Later releases add kinds: ignore those you don't know.
 * With an address come the stream and the private pool in whose cache it lies. */
enum {
    TALLY_EVENT_OPEN = 1,      /* a pool's first event */
    TALLY_EVENT_CLOSE = 2,     /* and its last */
    TALLY_EVENT_RESERVE = 3,   /* address, size: the pool holds these addresses */
    TALLY_EVENT_UNRESERVE = 4, /* address, size */
    TALLY_EVENT_COMMIT = 5,    /* size: committed rises by this much */
    TALLY_EVENT_RELEASE = 6,   /* size: committed falls */
    TALLY_EVENT_MAP = 7,       /* address, size: these addresses have usable memory */
    TALLY_EVENT_UNMAP = 8,     /* address, size: the range of one earlier MAP */
    /* The next five set address, size, requested, stream, private_pool and tag. */
    TALLY_EVENT_ALLOC = 9,
    TALLY_EVENT_FREE = 10,
    TALLY_EVENT_REUSABLE = 11, /* a pending block has become cached */
    TALLY_EVENT_USE = 12,      /* `stream` is a further stream that uses the block */
    TALLY_EVENT_TAG = 13,      /* the block has a new tag */
    TALLY_EVENT_OOM = 14,      /* requested, stream, oom */
    TALLY_EVENT_STEP = 15,     /* belongs to no pool */
    /* address, size: the memory of one earlier MAP now serves at another address, or here again. */
    TALLY_EVENT_SPARE = 16,
    TALLY_EVENT_RESUME = 17
};

enum {
    /* It happened before the subscription, and is told now so that the picture is whole. */
    TALLY_EVENT_IS_EARLIER = 1 << 0,
    /* On FREE: the block stays pending until REUSABLE. */
    TALLY_EVENT_IS_PENDING = 1 << 1,
    /* The addresses lie in a whole segment, not in virtual memory. */
    TALLY_EVENT_IS_SEGMENT = 1 << 2,
    /* On STEP: an adapter guessed the mark. The program's own marks take precedence. */
    TALLY_EVENT_IS_AUTOMATIC = 1 << 3,
    /* On MAP and UNMAP: the memory serves at another address at that moment. */
    TALLY_EVENT_IS_SPARE = 1 << 4
};

/* Fields that a kind does not set are zero. Nothing here outlasts the callback. */
typedef struct tally_event {
    uint64_t struct_size;
    uint32_t kind;
    uint32_t flags;
    uint64_t pool; /* counts the process's pools from 1 */
    tally_device device;
    const char *device_name;
    uint64_t address;
    uint64_t size;
    uint64_t requested;
    tally_stream stream;
    tally_private_pool private_pool;
    const char *tag; /* or NULL */
    const tally_oom *oom;
} tally_event;

/* Runs on the thread that caused the event, with the pool locked, so it must not call the library
 * (TALLY_ERROR_IN_USE), nor wait for a thread that may. One pool's events come in order; those of
 * different pools, and steps, may come at the same time. */
typedef void (*tally_event_callback)(void *context, const tally_event *event);

typedef struct tally_subscription tally_subscription;

/* Subscribes to the steps, and to the pool beneath `allocator`, or with NULL to all pools, later
 * ones too. What the pools hold already is told before this returns. At most 8 at a time. */
TALLY_API tally_status tally_subscribe(tally_allocator *allocator, tally_event_callback callback,
                                       void *context, tally_subscription **subscription);
/* Once this returns, the callback is not running and will not run again. */
TALLY_API tally_status tally_unsubscribe(tally_subscription *subscription);

/* Marks the end of one step of the program's main loop. `flags` is 0 or TALLY_EVENT_IS_AUTOMATIC.
 */
TALLY_API tally_status tally_step(uint32_t flags);

/* ---- Observing an allocator that the library does not control ---- */

/* What is reported to an observer counts in the books, scopes and tags of the device's built-in
 * allocator, and in the device's totals as a term of kind TALLY_TERM_POOLS. Subscribers to all
 * pools and the recording see it as a pool of its own, whose OPEN has its name as `tag`. */
typedef struct tally_observer tally_observer;

/* `name` is that of the term. The device cannot close while it has an observer. */
TALLY_API tally_status tally_observer_create(tally_device device, const char *name,
                                             tally_observer **observer);
/* Call it on the thread that caused the event, and report a free before the address can be reused.
 *   ALLOC            address, size, requested, stream, private_pool
 *   FREE, REUSABLE   address. TALLY_ERROR_UNKNOWN_POINTER for a block that was never reported
 *   MAP, UNMAP       address, size: memory from the driver. An UNMAP may be of any range
 *   COMMIT, RELEASE  size: the same for memory whose addresses are unknown
 *   OOM              requested, stream, and `oom` or NULL; the library adds the books' figures
 * The flags IS_EARLIER, IS_PENDING and IS_SEGMENT apply. An allocator that reports less memory than
 * its blocks fill is taken to hold just those. */
TALLY_API tally_status tally_observer_report(tally_observer *observer, const tally_event *event);
/* Its blocks count as freed, and its memory as released. */
TALLY_API tally_status tally_observer_destroy(tally_observer *observer);

/* ---- Recording ---- */

/* Writes all events of this process to a trace file, until tally_record_stop or its exit. A forked
 * child writes PATH.PID, as does a process that finds another recording to PATH. Options, or NULL:
 *   stacks:MODE   auto, which asks the stack callback and is native without one; native; none
 *   last:COUNT    0; any more keeps only so many events, in memory, and writes them when a request
 *                 fails for lack of memory, or else at the end
 * A trace at `path` is replaced, and other data is refused with TALLY_ERROR_FILE.
 * If the file cannot be written later on, the recording ends with a line on standard error. */
TALLY_API tally_status tally_record_start(const char *path, const char *options);
/* TALLY_ERROR_FILE means that the recording had ended early. It is stopped either way. */
TALLY_API tally_status tally_record_stop(void);
/* The file of the running recording, or of the latest. Fails if this process has opened none for
 * it, as a child has not before its first event. */
TALLY_API tally_status tally_record_get_path(char *path, uint64_t capacity);

/* Either text may be NULL. This struct never grows. */
typedef struct tally_frame {
    const char *file;
    const char *function;
    uint64_t line;
} tally_frame;

/* Gives the calling thread's stack in a language's own terms, innermost frame first, and returns
 * the number of frames. It runs before each allocation that is recorded, with no lock held. The
 * texts must last until that allocation returns. */
typedef uint64_t (*tally_stack_callback)(tally_frame *frames, uint64_t capacity);
/* One for the process. NULL removes it, though it may still be running on another thread. */
TALLY_API tally_status tally_set_stack_callback(tally_stack_callback callback);

/* ---- What the memory is: a framework tells the recording ---- */

enum {
    TALLY_MEMORY_WEIGHTS = 1,
    TALLY_MEMORY_GRADIENTS = 2,
    TALLY_MEMORY_OPTIMIZER = 3,
    TALLY_MEMORY_ACTIVATIONS = 4,
    TALLY_MEMORY_TEMPORARIES = 5,
    TALLY_MEMORY_OTHER = 6
};

enum { TALLY_PHASE_FORWARD = 1, TALLY_PHASE_BACKWARD = 2, TALLY_PHASE_OPTIMIZER = 3 };

/* Zero and NULL mean unknown. This struct never grows. */
typedef struct tally_label {
    uint32_t kind;  /* TALLY_MEMORY_... */
    uint32_t phase; /* TALLY_PHASE_... */
    const char *module;
} tally_label;

/* Fills in a zeroed label for what the calling thread is about to allocate. It runs when and as the
 * stack callback does, whatever the recording's `stacks`. */
typedef void (*tally_label_callback)(tally_label *label);
/* One for the process, which is set before the recording starts. NULL removes it. */
TALLY_API tally_status tally_set_label_callback(tally_label_callback callback);

/* The next two speak of the live block that starts at `pointer`, on any device. They do nothing
 * without a recording, or if they repeat what was said of that block.
 *
 * This one gives it a new kind and module, which may be NULL. `size` and `device_name`, such as
 * "cpu", let a reader tell of weights that lie in no recorded block. */
TALLY_API tally_status tally_record_label(const void *pointer, uint32_t kind, const char *module,
                                          uint64_t size, const char *device_name);
/* Says what keeps it alive, such as "the list `losses` in train.py". */
TALLY_API tally_status tally_record_keeper(const void *pointer, const char *description);

#ifdef __cplusplus
}
#endif
#endif
