/* The table through which tallyheap drives a device.
 *
 * Only `allocate` and `free` are required; each further group switches on one ability. Callbacks
 * run on any thread, at the same time for different pools, and must not call an allocator: that
 * gives TALLY_ERROR_IN_USE. They return TALLY_OK, TALLY_ERROR_OUT_OF_MEMORY when the device has no
 * room, or the result of tally_backend_error(). A callback that fails must have changed nothing.
 *
 * These may wait for the device, and run with no lock held: allocate, free, release, unmap,
 * set_access, close_segment, read, drain, event_synchronize and synchronize_device. Others must
 * not. */
#ifndef TALLYHEAP_BACKEND_H
#define TALLYHEAP_BACKEND_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when the meaning of a field changes. New fields only change struct_size. */
#define TALLY_BACKEND_VERSION 1
#define TALLY_SEGMENT_NAME_SIZE 64

enum {
    /* Work is over when the call that started it returns, so streams are ignored. */
    TALLY_BACKEND_SYNCHRONOUS = 1 << 0,
    /* One extent may be mapped at several addresses at once. */
    TALLY_BACKEND_ALIASING = 1 << 1,
    /* Virtual memory is used only with the option virtual_memory:True. */
    TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST = 1 << 2,
    /* `allocate` gives a handle, which may be 0, and not an address. See tally_locate. */
    TALLY_BACKEND_HANDLES = 1 << 3,
    /* The host touches blocks out of stream order, as with pinned memory. A freed block is then
     * reused only after the stream that it was allocated for has finished with it. */
    TALLY_BACKEND_HOST_ACCESS = 1 << 4,
    /* With TALLY_BACKEND_HANDLES: a handle plus an offset names a byte of its region and of no
     * other, as when handles are multiples of 2^40. Callbacks that take an address get that sum.
     * Handles need this for virtual memory, and for checks with real data. */
    TALLY_BACKEND_HANDLE_OFFSETS = 1 << 5
};

typedef struct tally_backend {
    uint64_t struct_size;
    uint64_t version;
    const char *name;
    void *context; /* the first argument of every callback */
    uint64_t flags;
    /* Blocks start and end on this power of two, from 64 to 2 MiB, as must the addresses that the
     * backend returns. 0 means 512. */
    uint64_t alignment;
    /* Bytes that the device may touch after the end of each request. */
    uint64_t padding;
    /* Sizes passed to the backend are multiples of this power of two, and of 2 MiB. */
    uint64_t granularity;
    /* For a device that allows only so many segments and extents together, or only so large.
     * 0 means no bound. */
    uint64_t max_segments;
    uint64_t max_segment_size;
    /* Names the physical device in the same way in every process, as a UUID does. May be NULL. */
    const char *identity;
    /* A handle that means a different stream on each thread, or NULL. Work on the default stream
     * must be ordered with the work on all of those. */
    tally_stream per_thread_stream;

    /* Whole segments. */
    tally_status (*allocate)(void *context, uint64_t size, uint64_t *address);
    tally_status (*free)(void *context, uint64_t address, uint64_t size);

    /* Called once, when the device closes. */
    void (*close)(void *context);

    /* Memory info: sharper out-of-memory verdicts. Either result may be TALLY_UNSET. */
    tally_status (*memory_info)(void *context, int64_t *free_bytes, int64_t *total_bytes);

    /* Virtual memory: all of these or none, but set_access is optional. An extent is physical
     * memory, mapped and unmapped whole. One set_access may span adjacent mappings.
     *
     * Where mapping is itself queued, `map` returns without waiting, and all work that is queued
     * later, on any stream, must run behind it. `unmap` may be queued too if later maps run behind
     * it and `release` waits for it, but `unreserve` may not wait. */
    tally_status (*reserve)(void *context, uint64_t size, uint64_t *address);
    tally_status (*unreserve)(void *context, uint64_t address, uint64_t size);
    tally_status (*create)(void *context, uint64_t size, uint64_t *extent);
    tally_status (*release)(void *context, uint64_t extent, uint64_t size);
    tally_status (*map)(void *context, uint64_t address, uint64_t size, uint64_t extent);
    tally_status (*unmap)(void *context, uint64_t address, uint64_t size);
    tally_status (*set_access)(void *context, uint64_t address, uint64_t size);

    /* Streams: all of these or none. Without them only the default stream is accepted, and `free`
     * and `unmap` must themselves wait for queued work. */
    tally_status (*event_create)(void *context, void **event);
    tally_status (*event_destroy)(void *context, void *event);
    tally_status (*event_record)(void *context, void *event, tally_stream stream);
    tally_status (*event_query)(void *context, void *event, int32_t *done);
    tally_status (*event_synchronize)(void *context, void *event);

    /* Device-side waits: one stream takes over another's memory without stopping the host. */
    tally_status (*stream_wait)(void *context, tally_stream stream, void *event);

    /* Capture: keeps events off a stream that is capturing, even if nobody said so. */
    tally_status (*stream_is_capturing)(void *context, tally_stream stream, int32_t *is_capturing);

    /* Peer access: opens segments, and each later set_access, to another device of this backend. */
    tally_status (*enable_peer)(void *context, void *peer_context);

    /* Checks with real data, for the suite and the guard. `fill` and `copy` queue work, and `read`
     * waits for the stream and then copies to the host. Ranges start and end at any byte. */
    tally_status (*stream_create)(void *context, tally_stream *stream);
    tally_status (*stream_destroy)(void *context, tally_stream stream);
    tally_status (*fill)(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size);
    tally_status (*copy)(void *context, tally_stream stream, uint64_t target, uint64_t source,
                         uint64_t size);
    tally_status (*read)(void *context, tally_stream stream, void *target, uint64_t source,
                         uint64_t size);

    /* Sharing extents with other processes: both or none. The caller closes the file descriptor.
     * An imported extent is mapped and released like any other. */
    tally_status (*export_extent)(void *context, uint64_t extent, int32_t *descriptor);
    tally_status (*import_extent)(void *context, int32_t descriptor, uint64_t *extent);

    /* Sharing segments: all or none. A name has TALLY_SEGMENT_NAME_SIZE bytes. A segment may be
     * imported again before it is closed. */
    tally_status (*export_segment)(void *context, uint64_t address, uint8_t *name);
    tally_status (*import_segment)(void *context, const uint8_t *name, uint64_t *address);
    tally_status (*close_segment)(void *context, uint64_t address);

    /* Waits for all queued work, on streams that the library has never seen too. Without it, the
     * option undeclared_uses covers only the default stream and those that the pool was told of. */
    tally_status (*synchronize_device)(void *context);

    /* The most addresses that may be reserved in all, and in one call. 0 means no bound. Without
     * max_reservation, only a block that needs it gets a reservation over max_segment_size. */
    uint64_t max_addresses;
    uint64_t max_reservation;

    /* For a runtime that keeps work on the host, as in an open command buffer, where an event would
     * overtake it. Gives the driver all work that any stream had before the call, or else sets
     * *is_drained to 0, as on a thread that would wait for itself. It is called when memory is
     * short or is to go back. Until then, or until tally_report_mark, freed memory serves only its
     * own stream. It needs events, and excludes the option record_at_free. */
    tally_status (*drain)(void *context, int32_t *is_drained);
} tally_backend;

/* Adds a device of kind TALLY_KIND_CUSTOM. The table and its strings are copied. If this call
 * fails, `close` is not called. */
TALLY_API tally_status tally_device_open(const tally_backend *backend, tally_device *device);

/* Copies a device's table, with its defaults filled in and without `close`. The callbacks and the
 * strings are valid until the device closes. Fields that are newer than the library read 0. */
TALLY_API tally_status tally_device_get_backend(tally_device device, tally_backend *backend);

/* A backend's own shared library defines this, so that `tallyheap check` can load it. It opens the
 * device with this index. The table stays the library's, and is valid until its `close`. */
extern TALLY_API tally_status tally_backend_entry(uint32_t index, const tally_backend **backend);

/* Keeps the driver's own code and text for the caller's message. Returns TALLY_ERROR_DRIVER. */
TALLY_API tally_status tally_backend_error(int64_t code, const char *text);

#ifdef __cplusplus
}
#endif
#endif
