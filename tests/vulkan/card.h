/* A library to preload, which makes lavapipe look like a discrete card. It stands between the
 * example and the loader, so the validation layers still see every call that reaches the driver.
 *
 * Its rules are from the Vulkan specification's chapters on queues, memory and sparse resources.
 * Words in the variable TRAITS choose another card, or spoil the example's calls. */
#ifndef TESTS_VULKAN_CARD_H
#define TESTS_VULKAN_CARD_H

#include <dlfcn.h>
#include <stdbool.h>
#include <vulkan/vulkan.h>

/* The nth call from now that may lack memory fails, where 0 is none. Gives what was left of the
 * former count. */
int card_fail_call(int nth);

bool card_has(const char *trait);
bool card_fails_now(void);
/* Ends the process unless the rule holds. */
void card_require(bool holds, const char *rule);

/* The loader's function of that name. */
#define NEXT(function) (__extension__(PFN_##function) dlsym(RTLD_NEXT, #function))

#endif
