/* The file of a recording. Nothing that happens to it may harm the program. */
#ifndef TH_OBSERVE_RECORD_OUTPUT_H
#define TH_OBSERVE_RECORD_OUTPUT_H

#include "base/compiler.h"

#include <limits.h>
#include <sys/types.h>

typedef enum th_claim {
    TH_CLAIM_REPLACE,  /* the named file, unless another process is recording to it */
    TH_CLAIM_IF_EMPTY, /* the same, if it holds no recording yet */
    TH_CLAIM_BESIDE    /* a new file, named after it and this process */
} th_claim;

typedef struct th_output {
    char named[PATH_MAX]; /* absolute, as the program may change its folder */
    char path[PATH_MAX + 32];
    bool is_open, is_device;
    int descriptor;
    dev_t device;
    ino_t inode;
    off_t size;
} th_output;

/* These return 0, or an errno value. */
int th_output_name(th_output *output, const char *path);
int th_output_open(th_output *output, th_claim claim);
/* If this fails, the file is cut back to what it held before. */
int th_output_write(th_output *output, const void *bytes, size_t size);
int th_output_rewind(th_output *output);
int th_output_close(th_output *output);

/* These two look at the named file, before it is opened. */
bool th_output_holds_other_data(const th_output *output);
bool th_output_is_pipe(const th_output *output);

#endif
