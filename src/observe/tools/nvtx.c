/* NVTX's memory extension, for compute-sanitizer. The structs follow nvToolsExtMem.h and the
 * handshake follows NVTX 3, so that the library builds without a CUDA toolkit. */
#include "observe/tools/injection.h"
#include "observe/tools/tools.h"

#include <pthread.h>
#include <stdlib.h>

#define TOOL_VARIABLE "NVTX_INJECTION64_PATH"

enum { NVTX_VERSION = 3, MEMORY_MODULE = 1, MEMORY_COMPATIBILITY = 0x0102, MEMORY_SLOTS = 63 };
enum { TABLE_CALLBACKS = 1, TABLE_VERSION = 3, MODULE_CORE2 = 5, DOMAIN_CREATE = 12 };
enum { HEAP_REGISTER = 0, HEAP_UNREGISTER = 1, REGIONS_REGISTER = 3, REGIONS_UNREGISTER = 5 };
enum { SUB_ALLOCATOR = 1, VIRTUAL_ADDRESS = 1, BY_POINTER = 1, ASCII = 1 };

typedef struct range {
    size_t size;
    const void *start;
} range;

typedef struct heap_description {
    uint16_t compatibility, struct_size;
    uint32_t reserved, usage, type;
    size_t range_size;
    const range *range;
    uint32_t category, message_type;
    const char *message;
} heap_description;

typedef struct new_regions {
    uint16_t compatibility, struct_size;
    uint32_t type;
    void *heap;
    size_t count, element_size;
    const range *ranges;
    void **handles;
} new_regions;

typedef struct old_regions {
    uint16_t compatibility, struct_size;
    uint32_t reference_type;
    size_t count, element_size;
    const void *const *pointers;
} old_regions;

typedef struct extension_segment {
    size_t id, slot_count;
    th_function *slots;
} extension_segment;

typedef struct extension {
    uint16_t version, struct_size, module, compatibility;
    size_t segment_count;
    extension_segment *segments;
    th_function get_export;
    const void *details;
} extension;

static th_slots core;
static th_function memory[MEMORY_SLOTS];
static void *domain;
static const char *obstacle;

static void *add_heap(tally_device device, th_span span) {
    (void)device;
    const range whole = {span.size, th_pointer_to(span.address)};
    const heap_description heap = {.compatibility = MEMORY_COMPATIBILITY,
                                   .struct_size = sizeof heap,
                                   .usage = SUB_ALLOCATOR,
                                   .type = VIRTUAL_ADDRESS,
                                   .range_size = sizeof whole,
                                   .range = &whole,
                                   .message_type = ASCII,
                                   .message = "tallyheap"};
    return ((void *(*)(void *, const heap_description *))memory[HEAP_REGISTER])(domain, &heap);
}

static void remove_heap(void *heap) {
    ((void (*)(void *, void *))memory[HEAP_UNREGISTER])(domain, heap);
}

/* The requested size, so that an access to the rounding counts as an overrun. */
static void add_region(void *heap, const tally_event *block) {
    const range bytes = {block->requested, th_pointer_to(block->address)};
    void *handle = NULL;
    const new_regions batch = {MEMORY_COMPATIBILITY, sizeof batch, VIRTUAL_ADDRESS, heap, 1,
                               sizeof bytes,         &bytes,       &handle};
    ((void (*)(void *, const new_regions *))memory[REGIONS_REGISTER])(domain, &batch);
}

static void remove_region(const tally_event *block) {
    const void *pointer = th_pointer_to(block->address);
    const old_regions batch = {MEMORY_COMPATIBILITY, sizeof batch, BY_POINTER, 1,
                               sizeof pointer,       &pointer};
    ((void (*)(void *, const old_regions *))memory[REGIONS_UNREGISTER])(domain, &batch);
}

static int show_core(int module, th_function ***table, unsigned *size) {
    return th_slots_show(&core, module, table, size);
}

static void hear_version(uint32_t version) {
    (void)version;
}

static const void *export_table(uint32_t id) {
    static const struct {
        size_t struct_size;
        int (*show)(int module, th_function ***table, unsigned *size);
    } callbacks = {sizeof callbacks, show_core};
    static const struct {
        size_t struct_size;
        uint32_t version, reserved;
        void (*hear)(uint32_t version);
    } version = {sizeof version, NVTX_VERSION, 0, hear_version};
    if (id == TABLE_CALLBACKS)
        return &callbacks;
    return id == TABLE_VERSION ? &version : NULL;
}

/* Returns NULL, or what went wrong. */
static const char *shake_hands(void) {
    const char *path = secure_getenv(TOOL_VARIABLE);
    void *tool = path != NULL && path[0] != '\0' ? dlopen(path, RTLD_LAZY) : NULL;
    if (tool == NULL)
        return TOOL_VARIABLE " names no library that loads";
    const th_function start_core = th_function_named(tool, "InitializeInjectionNvtx2");
    const th_function start_extension = th_function_named(tool, "InitializeInjectionNvtxExtension");
    extension_segment segment = {1, MEMORY_SLOTS, memory};
    extension module = {.version = NVTX_VERSION,
                        .struct_size = sizeof module,
                        .module = MEMORY_MODULE,
                        .compatibility = MEMORY_COMPATIBILITY,
                        .segment_count = 1,
                        .segments = &segment};
    if (start_core == NULL || start_extension == NULL ||
        ((int (*)(const void *(*)(uint32_t)))start_core)(export_table) == 0 ||
        ((int (*)(extension *))start_extension)(&module) == 0)
        return "the tool has no memory extension";
    /* A tool may write 1 into a slot, which means that it is switched off. */
    static const int needed[] = {HEAP_REGISTER, HEAP_UNREGISTER, REGIONS_REGISTER,
                                 REGIONS_UNREGISTER};
    for (size_t i = 0; i < TH_COUNT(needed); i++)
        if ((uintptr_t)memory[needed[i]] <= 1)
            return "the tool does not follow heaps and regions";
    const th_function create_domain = core.functions[MODULE_CORE2][DOMAIN_CREATE];
    domain = create_domain != NULL ? ((void *(*)(const char *))create_domain)("tallyheap") : NULL;
    return NULL;
}

static void load(void) {
    obstacle = shake_hands();
    if (obstacle != NULL)
        th_warn("no NVTX annotations: %s", obstacle);
}

bool th_nvtx_open(th_annotation *annotation, bool is_asked_for) {
    static const th_heap_calls calls = {add_heap, remove_heap, add_region, remove_region};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* Profilers attach in the same way, and they should measure the pool as it usually is. */
    const char *path = secure_getenv(TOOL_VARIABLE);
    if (!is_asked_for && (path == NULL || strstr(basename(path), "sanitizer") == NULL))
        return false;
    (void)pthread_once(&once, load);
    if (obstacle == NULL) {
        annotation->heaps.calls = &calls;
        annotation->sink = (th_sink){.callback = th_heaps_follow, .context = &annotation->heaps};
        annotation->checks_bounds = true;
    }
    return obstacle == NULL;
}
