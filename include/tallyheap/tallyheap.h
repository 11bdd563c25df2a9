/* tallyheap: a caching allocator for device memory, with exact books.
 *
 * Every call is thread-safe. A call that fails returns a status other than TALLY_OK, loses nothing,
 * and leaves its reason in tally_last_error(). Structs that start with struct_size grow only at the
 * end: set that field before the call, as TALLY_INIT does, and only that many bytes are touched.
 * In a result, a field that is newer than the library reads TALLY_UNSET. */
#ifndef TALLYHEAP_TALLYHEAP_H
#define TALLYHEAP_TALLYHEAP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TALLY_VERSION "0.1.0"

#ifdef __GNUC__
#define TALLY_API __attribute__((visibility("default")))
#else
#define TALLY_API
#endif

/* tally_stats stats = TALLY_INIT(tally_stats); */
#ifdef __cplusplus
#define TALLY_INIT(type)                                                                           \
    ([] {                                                                                          \
        type sized{};                                                                              \
        sized.struct_size = sizeof(type);                                                          \
        return sized;                                                                              \
    }())
#else
#define TALLY_INIT(type)                                                                           \
    { .struct_size = sizeof(type) }
#endif

/* The value of a quantity that is not known. */
#define TALLY_UNSET INT64_MIN

/* ---- Status ---- */

typedef int32_t tally_status;
enum {
    TALLY_OK = 0,
    TALLY_ERROR_OUT_OF_MEMORY = 1, /* tally_last_oom() has the verdict */
    TALLY_ERROR_INVALID_ARGUMENT = 2,
    TALLY_ERROR_DOUBLE_FREE = 3,
    TALLY_ERROR_UNKNOWN_POINTER = 4,
    TALLY_ERROR_SIZE_OVERFLOW = 5,
    TALLY_ERROR_BAD_ALIGNMENT = 6,
    TALLY_ERROR_UNKNOWN_DEVICE = 7,
    TALLY_ERROR_BAD_OPTION = 8,
    TALLY_ERROR_IN_USE = 9,
    TALLY_ERROR_UNSUPPORTED = 10,
    TALLY_ERROR_DRIVER = 11,
    TALLY_ERROR_HOST_MEMORY = 12, /* no host memory for the library's own records */
    TALLY_ERROR_CORRUPT = 13,
    TALLY_ERROR_NO_WORKERS = 14,
    TALLY_ERROR_UNKNOWN_WORKER = 15,
    TALLY_ERROR_FILE = 16
};

/* The version of the library that is loaded. */
TALLY_API const char *tally_version(void);
/* A fixed name, such as "out_of_memory". */
TALLY_API const char *tally_status_name(tally_status status);
/* Why this thread's latest call failed. Valid until the thread's next call. */
TALLY_API const char *tally_last_error(void);

/* ---- Devices ---- */

enum {
    TALLY_KIND_CPU = 0,
    TALLY_KIND_SIM = 1,
    TALLY_KIND_CUSTOM = 2,
    /* These load their driver and open on first use. The index is the driver's own. */
    TALLY_KIND_CUDA = 3,
    TALLY_KIND_ASCEND = 4,
    TALLY_KIND_HIP = 5,
    /* Pinned host memory, for the streams of the device with the same index. */
    TALLY_KIND_CUDA_PINNED = 6,
    TALLY_KIND_ASCEND_PINNED = 7,
    TALLY_KIND_HIP_PINNED = 8,
    TALLY_KIND_OPENCL = 9 /* opens on first use too; see opencl.h */
};

/* A kind and an index in one value. */
typedef uint64_t tally_device;
#define TALLY_DEVICE(kind, index) (((tally_device)(uint32_t)(kind) << 32) | (uint32_t)(index))
#define TALLY_CPU TALLY_DEVICE(TALLY_KIND_CPU, 0)

/* Looks up a name such as "cpu", "cuda:1" or "cuda-pinned". No index means index 0. */
TALLY_API tally_status tally_device_find(const char *name, tally_device *device);
/* Gives all of the device's memory back and closes its backend. Refused while it has live blocks or
 * pools from tally_pool_create. No other thread may be using the device. */
TALLY_API tally_status tally_device_close(tally_device device);

/* ---- Allocators ---- */

typedef struct tally_allocator tally_allocator;
/* The driver's own stream handle. NULL is the default stream. */
typedef void *tally_stream;

/* The allocator that all users of a device in this process share. It is the built-in one, which the
 * library owns, unless allocator.h has set an override. */
TALLY_API tally_status tally_default_allocator(tally_device device, tally_allocator **allocator);
/* A further caching allocator with books of its own. Options, which may be NULL, are written
 * "key:value,..." and take precedence over TALLYHEAP_CONF. */
TALLY_API tally_status tally_pool_create(tally_device device, const char *options,
                                         tally_allocator **pool);
/* Refused while blocks are live. */
TALLY_API tally_status tally_allocator_destroy(tally_allocator *allocator);
/* Applies all of the options, or none. */
TALLY_API tally_status tally_configure(tally_allocator *allocator, const char *options);

/* Allocates a block for work on `stream`. Alignment is a power of two, or 0 for the device's own.
 * Zero bytes succeeds, gives NULL and is not counted. */
TALLY_API tally_status tally_alloc(tally_allocator *allocator, uint64_t size, uint64_t alignment,
                                   tally_stream stream, void **pointer);
/* Frees from any thread, without waiting for work queued on the block. NULL is ignored. A free
 * that must record an event (record_at_free, per-thread streams) can meet a driver error, and the
 * block is then still live. With cache_limit it gives back only memory whose work has finished. */
TALLY_API tally_status tally_free(tally_allocator *allocator, void *pointer);
/* Declares that another stream uses the block too. Once freed, the block stays pending until that
 * stream has finished what was queued before the free. */
TALLY_API tally_status tally_declare_use(tally_allocator *allocator, void *pointer,
                                         tally_stream stream);
/* Waits for pending blocks, then gives back all memory that no live block shares. */
TALLY_API tally_status tally_trim(tally_allocator *allocator);

/* The front door: allocates from the device's default allocator, and frees by pointer alone, to the
 * outermost allocator that made the block. If two devices have a block at that address, as custom
 * ones may, the free is refused with TALLY_ERROR_INVALID_ARGUMENT. */
TALLY_API tally_status tally_default_alloc(tally_device device, uint64_t size, uint64_t alignment,
                                           tally_stream stream, void **pointer);
TALLY_API tally_status tally_default_free(void *pointer);

/* calloc and realloc for the front door of TALLY_CPU. Both leave the library's own fresh pages
 * untouched. A resize counts as a free and an allocation. If it fails, *pointer stays valid.
 * As with realloc, a block that moves has only the default alignment. */
TALLY_API tally_status tally_host_alloc_zeroed(uint64_t count, uint64_t size, void **pointer);
TALLY_API tally_status tally_host_resize(void **pointer, uint64_t size);

/* ---- The books ---- */

/* `added` and `removed` are running sums since the last tally_reset_cumulative. */
typedef struct tally_gauge {
    int64_t current, peak, added, removed;
} tally_gauge;

/* A block is small up to 1 MiB. */
typedef struct tally_quantity {
    tally_gauge all, small, large;
} tally_quantity;

typedef struct tally_stats {
    uint64_t struct_size;
    tally_quantity blocks;    /* the number of live blocks; the others are bytes */
    tally_quantity requested; /* asked for and still held */
    tally_quantity allocated; /* the same blocks after padding and rounding */
    tally_quantity pending;   /* freed, but waiting for a stream */
    tally_quantity cached;    /* ready for reuse */
    tally_quantity committed; /* held from the driver: allocated + pending + cached */
    int64_t num_allocs;
    int64_t num_frees;
    int64_t num_cache_hits; /* allocations that needed no memory call to the driver */
    int64_t num_driver_allocs;
    int64_t num_driver_frees;
    int64_t num_retries; /* allocations that found no room at first */
    int64_t num_ooms;
} tally_stats;

/* One consistent state, in constant time. */
TALLY_API tally_status tally_get_stats(tally_allocator *allocator, tally_stats *stats);
/* Sets each peak to its current value, and changes nothing else. */
TALLY_API tally_status tally_reset_peaks(tally_allocator *allocator);
/* Zeroes each `added`, `removed` and num_ count, and changes nothing else. */
TALLY_API tally_status tally_reset_cumulative(tally_allocator *allocator);
/* Recounts everything by walking the heap. TALLY_ERROR_CORRUPT names what differs. */
TALLY_API tally_status tally_verify(tally_allocator *allocator);

/* ---- Running out of memory ---- */

enum {
    TALLY_OOM_FULL = 1, /* live blocks and the request exceed the device, or all but fill it */
    TALLY_OOM_OVER_LIMIT = 2,   /* the same for the allocator's limit */
    TALLY_OOM_FRAGMENTED = 3,   /* enough is cached, but in pieces */
    TALLY_OOM_PENDING = 4,      /* enough was freed, but streams still use it */
    TALLY_OOM_HELD_OUTSIDE = 5, /* it would fit, but for other pools or processes */
    TALLY_OOM_NO_ADDRESSES = 6  /* there is memory, but no address space for it */
};

/* Where a wrapper or a user's allocator refused, the figures that it lacks are TALLY_UNSET, and the
 * verdict may be 0. */
typedef struct tally_oom {
    uint64_t struct_size;
    int64_t verdict;
    int64_t request_bytes;
    int64_t allocated_bytes;
    int64_t pending_bytes;
    int64_t cached_bytes;
    int64_t committed_bytes;
    int64_t largest_free_bytes;
    int64_t limit_bytes;        /* or TALLY_UNSET */
    int64_t device_free_bytes;  /* or TALLY_UNSET */
    int64_t device_total_bytes; /* or TALLY_UNSET */
} tally_oom;

/* The figures behind this thread's latest TALLY_ERROR_OUT_OF_MEMORY. */
TALLY_API tally_status tally_last_oom(tally_oom *oom);
/* "full", "over_limit", "fragmented", "pending", "held_outside" or "no_addresses". */
TALLY_API const char *tally_oom_verdict_name(int64_t verdict);

/* The last remedy before out of memory. It runs on the allocating thread with no lock held, and may
 * call the library. Nonzero means that it freed something: the allocation is then tried again. */
typedef int32_t (*tally_pressure_callback)(void *context, const tally_oom *oom);
TALLY_API tally_status tally_set_pressure_callback(tally_allocator *allocator,
                                                   tally_pressure_callback callback, void *context);

#ifdef __cplusplus
}
#endif
#endif
