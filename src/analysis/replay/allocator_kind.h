/* The allocators that a trace can be replayed through. */
#ifndef TH_ANALYSIS_ALLOCATOR_KIND_H
#define TH_ANALYSIS_ALLOCATOR_KIND_H

typedef enum th_allocator_kind {
    TH_ALLOCATOR_TALLYHEAP,
    TH_ALLOCATOR_PYTORCH,
    TH_ALLOCATOR_EXPANDABLE,
    TH_ALLOCATOR_COUNT /* also stands for an unknown one */
} th_allocator_kind;

/* As --allocator takes it. */
static inline const char *th_allocator_name(th_allocator_kind kind) {
    static const char *const names[] = {"tallyheap", "pytorch", "pytorch-expandable", "unknown"};
    return names[kind];
}

#endif
