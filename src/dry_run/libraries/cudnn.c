/* cuDNN's handles and its older calls. The real library gives its version and error strings. */
#include "dry_run/libraries/cudnn.h"

#include <stdlib.h>
#include <string.h>

void th_cudnn_note_workspace(void) {
    TH_DRY_NOTE_ONCE(WORKSPACE_CAVEAT("cuDNN", "convolutions, attention or other layers"));
}

/* ---- Handles and tensors ---- */

DOES(cudnnCreate, 1, *(void **)argument[0] = th_library_allocate(sizeof(void *)))
DOES(cudnnDestroy, 1, free(argument[0]))
DOES(cudnnSetStream, 2, *(void **)argument[0] = argument[1])
DOES(cudnnGetStream, 2, *(void **)argument[1] = *(void **)argument[0])

DOES(cudnnCreateTensorDescriptor, 1,
     *(void **)argument[0] = th_library_allocate(sizeof(th_cudnn_tensor)))
DOES(cudnnDestroyTensorDescriptor, 1, free(argument[0]))

DEFINE(cudnnSetTensorNdDescriptor, th_cudnn_tensor *tensor, int type, int rank, const int *sizes,
       const int *strides) {
    if (rank < 0 || rank > CUDNN_DIM_MAX)
        return CUDNN_STATUS_BAD_PARAM;
    *tensor = (th_cudnn_tensor){.type = type, .rank = rank};
    memcpy(tensor->sizes, sizes, (size_t)rank * sizeof *sizes);
    memcpy(tensor->strides, strides, (size_t)rank * sizeof *strides);
    return 0;
}

DEFINE(cudnnGetTensorNdDescriptor, const th_cudnn_tensor *tensor, int wanted, int *type, int *rank,
       int *sizes, int *strides) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int i = 0; i < wanted && i < CUDNN_DIM_MAX; i++) {
        sizes[i] = tensor->sizes[i];
        strides[i] = tensor->strides[i];
    }
    return 0;
}

#define DESCRIPTOR(kind)                                                                           \
    CREATES(cudnnCreate##kind##Descriptor)                                                         \
    SUCCEEDS(cudnnDestroy##kind##Descriptor)

/* ---- Convolutions, which come here with TORCH_CUDNN_V8_API_DISABLED=1 ---- */

DESCRIPTOR(Activation)
DESCRIPTOR(Convolution)
DESCRIPTOR(Filter)
SUCCEEDS(cudnnSetActivationDescriptor)
SUCCEEDS(cudnnSetConvolutionGroupCount)
SUCCEEDS(cudnnSetConvolutionMathType)
SUCCEEDS(cudnnSetConvolutionNdDescriptor)
SUCCEEDS(cudnnSetFilterNdDescriptor)
RUNS(cudnnConvolutionBiasActivationForward)

enum { CUDNN_DETERMINISTIC = 1 };

typedef struct timing {
    int algo, status;
    float time;
    size_t memory;
    int determinism, mathType, reserved[3];
} timing;
enum {
    SIZE_OF_cudnnConvolutionFwdAlgoPerf_t = 48,
    SIZE_OF_cudnnConvolutionBwdDataAlgoPerf_t = 48,
    SIZE_OF_cudnnConvolutionBwdFilterAlgoPerf_t = 48
};
_Static_assert(sizeof(timing) == SIZE_OF_cudnnConvolutionFwdAlgoPerf_t, "the layouts differ");

static void offer_one_algorithm(int *count, timing *timings) {
    *count = 1;
    memset(timings, 0, sizeof *timings);
    timings->determinism = CUDNN_DETERMINISTIC;
}

#define CONVOLUTION(pass)                                                                          \
    RUNS(cudnnConvolution##pass)                                                                   \
    GIVES_NO_BYTES(cudnnGetConvolution##pass##WorkspaceSize, 6)                                    \
    DOES(cudnnGetConvolution##pass##Algorithm_v7, 8,                                               \
         offer_one_algorithm(argument[6], argument[7]))                                            \
    DOES(cudnnFindConvolution##pass##AlgorithmEx, 11,                                              \
         offer_one_algorithm(argument[9], argument[10]))
CONVOLUTION(Forward)
CONVOLUTION(BackwardData)
CONVOLUTION(BackwardFilter)

/* ---- Batch normalisation ---- */

GIVES_NO_BYTES(cudnnGetBatchNormalizationBackwardExWorkspaceSize, 10)
GIVES_NO_BYTES(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, 8)
GIVES_NO_BYTES(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, 5)
RUNS(cudnnBatchNormalizationBackwardEx)
RUNS(cudnnBatchNormalizationForwardTrainingEx)
SUCCEEDS(cudnnBatchNormalizationForwardInference)

/* ---- The CTC loss ---- */

DESCRIPTOR(CTCLoss)
SUCCEEDS(cudnnSetCTCLossDescriptorEx)
SUCCEEDS(cudnnSetCTCLossDescriptor_v9)
GIVES_NO_BYTES(cudnnGetCTCLossWorkspaceSize, 8)
GIVES_NO_BYTES(cudnnGetCTCLossWorkspaceSize_v8, 5)
RUNS(cudnnCTCLoss)
RUNS(cudnnCTCLoss_v8)

/* ---- Grid sampling and pooling, which take no workspace ---- */

DESCRIPTOR(Pooling)
DESCRIPTOR(SpatialTransformer)
SUCCEEDS(cudnnPoolingForward)
SUCCEEDS(cudnnSetPooling2dDescriptor)
SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
SUCCEEDS(cudnnSpatialTfGridGeneratorBackward)
SUCCEEDS(cudnnSpatialTfGridGeneratorForward)
SUCCEEDS(cudnnSpatialTfSamplerBackward)
SUCCEEDS(cudnnSpatialTfSamplerForward)
