/* Requests to Valgrind's Memcheck: instructions that do nothing unless Valgrind runs them. */
#ifndef TH_BASE_MEMCHECK_H
#define TH_BASE_MEMCHECK_H

#include "base/compiler.h"

enum {
    TH_MEMCHECK_ALLOCATED = 0x1301,       /* address, size */
    TH_MEMCHECK_FREED = 0x1302,           /* address */
    TH_MEMCHECK_NO_ACCESS = 0x4D430000,   /* address, size */
    TH_MEMCHECK_GET_VALIDITY = 0x4D430008 /* address, where to put it, size */
};

/* Gives 0 if nobody answers. */
static inline uint64_t th_memcheck_request(uint64_t request, uint64_t first, uint64_t second,
                                           uint64_t third) {
    const uint64_t words[6] = {request, first, second, third};
    uint64_t answer = 0;
#if defined(__x86_64__)
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                     "xchgq %%rbx, %%rbx"
                     : "+d"(answer)
                     : "a"(words)
                     : "cc", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x3, xzr; mov x4, %1;"
                     "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61;"
                     "orr x10, x10, x10; mov %0, x3"
                     : "=r"(answer)
                     : "r"(words)
                     : "cc", "memory", "x3", "x4");
#else
    (void)words;
#endif
    return answer;
}

/* False under Valgrind's other tools, whose measurements must see the usual code. */
static inline bool th_memcheck_is_running(void) {
    char bytes[2] = {0};
    return th_memcheck_request(TH_MEMCHECK_GET_VALIDITY, th_address_of(bytes),
                               th_address_of(bytes + 1), 1) == 1;
}

#endif
