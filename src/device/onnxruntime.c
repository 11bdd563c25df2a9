/* The CPU's front door as an OrtAllocator. */
#include "base/lock.h"
#include "base/status.h"
#include "device/onnxruntime_api.h"
#include "device/onnxruntime_loops.h"

#include <tallyheap/onnxruntime.h>
#include <tallyheap/views.h>

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* These are CPUAllocator's, in ONNX Runtime's allocator.cc: the most that
 * MlasGetPreferredBufferAlignment gives, and MLAS_SYMM_QGEMM_BUF_OVERRUN, by which a kernel may
 * read past the end of a block. */
enum { ALIGNMENT = 64 };
#ifdef __aarch64__
enum { OVERRUN = 30 };
#else
enum { OVERRUN = 0 };
#endif

typedef void (*thrower)(const char *message);

/* There is one for each copy of ONNX Runtime, since its Python module and its C library can share
 * a process. It is never freed, since tensors outlive their session and their environment. */
typedef struct adapter {
    th_ort_allocator allocator;
    const th_ort_api *api;
    struct OrtMemoryInfo *memory;
    thrower throw_error;
    th_ort_loops loops;
    struct adapter *next;
} adapter;

static th_lock lock;
static adapter *adapters;

static const adapter *adapter_of(const th_ort_allocator *allocator) {
    return (const adapter *)allocator;
}

/* ---- The allocator ---- */

/* These are the live blocks that came from the C library. */
static atomic_size_t borrowed_count;

static void *borrow(size_t size, const char *verdict) {
    static atomic_bool has_warned;
    void *pointer = NULL;
    if (posix_memalign(&pointer, ALIGNMENT, size) != 0)
        return NULL;
    borrowed_count++;
    if (!atomic_exchange(&has_warned, true))
        th_warn("ONNX Runtime cannot fail inside a parallel loop, so malloc serves what is refused "
                "there, outside the books and the limit. The first refusal: %s",
                verdict);
    return pointer;
}

/* ONNX Runtime would write through a NULL block, so a failure has to be an exception. */
static TH_COLD void *fail_or_borrow(adapter *self, size_t size) {
    const th_error_text verdict = th_save_message();
    const th_ort_place place = th_ort_find_place(&self->loops);
    void *pointer = place == TH_ORT_IN_LOOP ? borrow(size, verdict.text) : NULL;
    if (pointer != NULL)
        return pointer;
    if (place != TH_ORT_OUTSIDE_LOOPS)
        th_warn("ONNX Runtime may hang or crash on this: %s", verdict.text);
    char message[sizeof verdict.text + sizeof "tallyheap: "];
    (void)snprintf(message, sizeof message, "tallyheap: %s", verdict.text);
    self->throw_error(message);
    return NULL;
}

static void *allocate(th_ort_allocator *self, size_t size) {
    const size_t padded = size == 0 || size > SIZE_MAX - OVERRUN ? size : size + OVERRUN;
    void *pointer = NULL;
    if (TH_LIKELY(tally_default_alloc(TALLY_CPU, padded, ALIGNMENT, NULL, &pointer) == TALLY_OK))
        return pointer;
    return fail_or_borrow((adapter *)self, padded);
}

static void release(th_ort_allocator *self, void *pointer) {
    (void)self;
    const tally_status status = tally_default_free(pointer);
    if (TH_LIKELY(status == TALLY_OK))
        return;
    if (status == TALLY_ERROR_UNKNOWN_POINTER && borrowed_count > 0) {
        borrowed_count--;
        free(pointer);
    } else {
        th_warn("cannot free a block of ONNX Runtime's: %s", tally_last_error());
    }
}

static const struct OrtMemoryInfo *describe(const th_ort_allocator *self) {
    return adapter_of(self)->memory;
}

static tally_status read_books(tally_stats *books, tally_xla_stats *view) {
    tally_allocator *cpu = NULL;
    TH_TRY(tally_default_allocator(TALLY_CPU, &cpu));
    TH_TRY(tally_get_stats(cpu, books));
    return tally_get_xla_stats(cpu, view);
}

static th_ort_status get_stats(const th_ort_allocator *self, struct OrtKeyValuePairs **pairs) {
    const th_ort_api *api = adapter_of(self)->api;
    tally_stats books = TALLY_INIT(tally_stats);
    tally_xla_stats view;
    if (read_books(&books, &view) != TALLY_OK)
        return api->CreateStatus(TH_ORT_FAIL, tally_last_error());
    const struct {
        const char *key;
        int64_t value;
    } figures[] = {
        {"Limit", view.bytes_limit != TALLY_UNSET ? view.bytes_limit : -1},
        {"InUse", books.allocated.all.current},
        {"RequestedInUse", books.requested.all.current},
        {"TotalAllocated", books.committed.all.current},
        {"MaxInUse", books.allocated.all.peak},
        {"NumAllocs", books.num_allocs},
        {"NumArenaExtensions", books.num_driver_allocs},
        {"NumArenaShrinkages", books.num_driver_frees},
        {"MaxAllocSize", view.largest_alloc_size},
    };
    api->CreateKeyValuePairs(pairs);
    for (size_t i = 0; i < TH_COUNT(figures); i++) {
        char text[sizeof "-9223372036854775808"];
        (void)snprintf(text, sizeof text, "%" PRId64, figures[i].value);
        if (figures[i].value != TALLY_UNSET)
            api->AddKeyValuePair(*pairs, figures[i].key, text);
    }
    return NULL;
}

/* ---- Installing ---- */

static tally_status check(const th_ort_api *api, th_ort_status refusal) {
    if (refusal == NULL)
        return TALLY_OK;
    th_set_message("ONNX Runtime refused the allocator: %s", api->GetErrorMessage(refusal));
    api->ReleaseStatus(refusal);
    return TALLY_ERROR_DRIVER;
}

/* The version comes first, since GetApi prints a complaint about one that it lacks. */
static tally_status get_api(const th_ort_api_base *base, const th_ort_api **api) {
    const char *version = base->GetVersionString();
    const bool is_old =
        strncmp(version, "1.", 2) == 0 && strtol(version + 2, NULL, 10) < TH_ORT_VERSION;
    *api = is_old ? NULL : base->GetApi(TH_ORT_VERSION);
    if (*api == NULL) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "ONNX Runtime %s lacks the API of release 1.%d, which tallyheap needs",
                       version, TH_ORT_VERSION);
    }
    return TALLY_OK;
}

static tally_status check_options_are_used(void) {
    const char *setting = getenv("ORT_LOAD_CONFIG_FROM_MODEL");
    if (setting == NULL || strcmp(setting, "1") != 0)
        return TALLY_OK;
    return th_fail(TALLY_ERROR_UNSUPPORTED, "with ORT_LOAD_CONFIG_FROM_MODEL=1, a session drops "
                                            "the options that would put it on tallyheap");
}

/* C cannot throw, but the C++ library that ONNX Runtime is linked with has a function that does.
 * The handle stays open, since the adapter points into both libraries. */
static tally_status find_thrower(const th_ort_api *api, thrower *found) {
    /* These are __throw_runtime_error(const char *) of libstdc++ and of libc++. */
    static const char *const names[] = {"_ZSt21__throw_runtime_errorPKc",
                                        "_ZNSt3__121__throw_runtime_errorEPKc"};
    Dl_info home;
    void *library = dladdr(api, &home) ? dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    for (size_t i = 0; i < TH_COUNT(names); i++) {
        void *address = dlsym(library != NULL ? library : RTLD_DEFAULT, names[i]);
        memcpy(found, &address, sizeof address);
        if (address != NULL)
            return TALLY_OK;
    }
    return th_fail(TALLY_ERROR_UNSUPPORTED,
                   "this ONNX Runtime is not linked with a shared C++ library, so tallyheap could "
                   "not tell it that memory has run out");
}

static tally_status find_adapter(const th_ort_api *api, thrower throw_error, adapter **found) {
    for (*found = adapters; *found != NULL; *found = (*found)->next)
        if ((*found)->api == api)
            return TALLY_OK;
    adapter *made = malloc(sizeof *made);
    if (made == NULL)
        return th_fail_host_memory();
    *made = (adapter){
        .allocator = {TH_ORT_VERSION, allocate, release, describe, .GetStats = get_stats},
        .api = api,
        .throw_error = throw_error,
        .loops.api = api,
        .next = adapters,
    };
    const tally_status status =
        check(api, api->CreateCpuMemoryInfo(TH_ORT_DEVICE_ALLOCATOR, TH_ORT_MEM_TYPE_DEFAULT,
                                            &made->memory));
    if (status == TALLY_OK)
        *found = adapters = made;
    else
        free(made);
    return status;
}

/* A session that is being made reads the shared allocators without a lock, so a second call leaves
 * them as they are. */
static tally_status share(const th_ort_api *api, thrower throw_error, struct OrtEnv *environment) {
    adapter *ours = NULL;
    th_ort_allocator *shared = NULL;
    TH_TRY(find_adapter(api, throw_error, &ours));
    TH_TRY(check(api, api->GetSharedAllocator(environment, ours->memory, &shared)));
    if (shared == &ours->allocator)
        return TALLY_OK;
    return check(api, api->RegisterAllocator(environment, &ours->allocator));
}

/* ONNX Runtime logs a warning for an entry that is set twice. */
static tally_status use_shared_allocators(const th_ort_api *api,
                                          struct OrtSessionOptions *options) {
    static const char key[] = "session.use_env_allocators";
    char value[sizeof "1"] = "";
    size_t size = sizeof value;
    th_ort_status absence = api->GetSessionConfigEntry(options, key, value, &size);
    if (absence != NULL)
        api->ReleaseStatus(absence);
    return value[0] == '1' ? TALLY_OK : check(api, api->AddSessionConfigEntry(options, key, "1"));
}

tally_status tally_onnxruntime_install(const struct OrtApiBase *base, struct OrtEnv *environment,
                                       struct OrtSessionOptions *options) {
    if (base == NULL || environment == NULL || options == NULL)
        return th_fail_null(base == NULL ? "base" : options == NULL ? "options" : "environment");
    const th_ort_api *api = NULL;
    thrower throw_error = NULL;
    tally_allocator *cpu = NULL;
    TH_TRY(get_api((const th_ort_api_base *)base, &api));
    TH_TRY(find_thrower(api, &throw_error));
    TH_TRY(check_options_are_used());
    /* A bad TALLYHEAP_CONF shows here, and not in the first session. */
    TH_TRY(tally_default_allocator(TALLY_CPU, &cpu));

    th_lock_acquire(&lock);
    const tally_status status = share(api, throw_error, environment);
    th_lock_release(&lock);
    TH_TRY(status);
    TH_TRY(use_shared_allocators(api, options));
    /* With a pattern, a shape's second run asks for one block in place of all its tensors. That
     * can be more than the first run needed, and a failure there has no way back. */
    return check(api, api->DisableMemPattern(options));
}
