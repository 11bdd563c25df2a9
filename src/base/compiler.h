/* Compiler hints and small arithmetic that every layer uses. */
#ifndef TH_BASE_COMPILER_H
#define TH_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(void *) == sizeof(uint64_t), "tallyheap needs a 64-bit target");

#define TH_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TH_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define TH_INLINE static inline __attribute__((always_inline))
#define TH_NOINLINE __attribute__((noinline))
#define TH_COLD __attribute__((cold, noinline))
#define TH_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define TH_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TH_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define TH_KIB (UINT64_C(1) << 10)
#define TH_MIB (UINT64_C(1) << 20)
#define TH_GIB (UINT64_C(1) << 30)

static inline uint64_t th_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t th_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* A difference that stops at zero. */
static inline uint64_t th_less(uint64_t value, uint64_t amount) {
    return value - th_min(value, amount);
}

static inline bool th_is_power_of_two(uint64_t value) {
    return value != 0 && (value & (value - 1)) == 0;
}

/* `unit` is a power of two. */
static inline uint64_t th_round_down(uint64_t value, uint64_t unit) {
    return value & ~(unit - 1);
}

static inline uint64_t th_round_up(uint64_t value, uint64_t unit) {
    return th_round_down(value + unit - 1, unit);
}

static inline uint64_t th_address_of(const void *pointer) {
    return (uint64_t)(uintptr_t)pointer;
}

static inline void *th_pointer_to(uint64_t address) {
    return (void *)(uintptr_t)address;
}

#endif
