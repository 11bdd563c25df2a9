#include "dry_run/driver/unknown.h"

#include "dry_run/order.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* A row of equal calls. The address that one would return to says which it was. */
#define TRAP_COUNT 16384
#define TRAP_SIZE 8
#if defined(__x86_64__)
#define TRAP "push %rax\n call th_dry_trapped\n"
#elif defined(__aarch64__)
#define TRAP "bl th_dry_trapped\n"
#endif
#define TEXT(number) #number
#define TEXT_OF(macro) TEXT(macro)
#define ALIGN ".balign " TEXT_OF(TRAP_SIZE) "\n"
#define TRAPS ".rept " TEXT_OF(TRAP_COUNT) "\n" TRAP ALIGN ".endr\n"
#define LABEL ".globl th_dry_traps\n .hidden th_dry_traps\n th_dry_traps:\n"

__asm__(".pushsection .text\n" ALIGN LABEL TRAPS ".popsection\n");

__attribute__((visibility("hidden"))) extern char th_dry_traps[];
void th_dry_trapped(void);

static const char *names[TRAP_COUNT];
static atomic_size_t used;

__attribute__((used)) void th_dry_trapped(void) {
    const size_t index =
        ((uintptr_t)__builtin_return_address(0) - (uintptr_t)th_dry_traps) / TRAP_SIZE;
    char reason[512];
    (void)snprintf(reason, sizeof reason,
                   "The program called %s, which the stand-in GPU does not know.",
                   names[index] != NULL ? names[index] : "a function of NVIDIA's libraries");
    th_dry_stop(reason);
}

/* The last trap has no name, and serves once the others are taken. */
void *th_dry_unknown_function(const char *name) {
    size_t index = used++;
    if (index < TRAP_COUNT - 1)
        names[index] = strdup(name);
    else
        index = TRAP_COUNT - 1;
    return th_dry_traps + index * TRAP_SIZE;
}

void th_dry_stop_at_argument(const char *function, int value) {
    char reason[512];
    (void)snprintf(reason, sizeof reason,
                   "The program called %s for item %d, which the stand-in GPU does not know.",
                   function, value);
    th_dry_stop(reason);
}
