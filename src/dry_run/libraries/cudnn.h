/* What the parts of the stand-in for cuDNN share. */
#ifndef TH_DRY_RUN_LIBRARIES_CUDNN_H
#define TH_DRY_RUN_LIBRARIES_CUDNN_H

#include "dry_run/libraries/calls.h"

enum { CUDNN_DIM_MAX = 8, CUDNN_STATUS_BAD_PARAM = 2000 };

typedef struct th_cudnn_tensor {
    int type, rank, sizes[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
} th_cudnn_tensor;

/* Notes that work ran for which the real library may ask for a workspace. */
void th_cudnn_note_workspace(void);
#define RUNS(name)                                                                                 \
    DEFINE(name, void) {                                                                           \
        th_cudnn_note_workspace();                                                                 \
        return 0;                                                                                  \
    }

#endif
