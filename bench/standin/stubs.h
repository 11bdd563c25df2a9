/* Functions that a library must find when it loads, and that have nothing to do here. They ignore
 * their arguments, so a file that uses these cannot also see the real prototypes. */
#ifndef BENCH_STANDIN_STUBS_H
#define BENCH_STANDIN_STUBS_H

#include "standin.h"

#define STANDIN_STUB(name, code)                                                                   \
    STANDIN_API int name(void);                                                                    \
    int name(void) {                                                                               \
        return code;                                                                               \
    }
#define SUCCEEDS(name) STANDIN_STUB(name, 0)
#define REFUSES(name) STANDIN_STUB(name, STANDIN_NOT_SUPPORTED)

#endif
