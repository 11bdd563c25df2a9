/* Every function that tallyheap loads and that no other file here defines. */
#include "backend/cuda/api.h"
#include "stubs.h"

#define REFUSES_UNLESS_SERVED(name, ...) __attribute__((weak)) REFUSES(name)
TH_CUDA_FUNCTIONS(REFUSES_UNLESS_SERVED)
