/* Calls that succeed and do next to nothing. Their arguments do not matter, so no header is used.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }
#define CREATES(name)                                                                              \
    int name(void **handle) {                                                                      \
        static char anything;                                                                      \
        *handle = &anything;                                                                       \
        return 0;                                                                                  \
    }

/* ---- The runtime ---- */

CREATES(__cudaGetKernel)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
