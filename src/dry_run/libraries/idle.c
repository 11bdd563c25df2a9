/* Calls that succeed and do next to nothing. Their arguments do not matter, so no header is used.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC visibility push(default)

#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }
/* Handles differ, since PyTorch keeps a workspace for each. */
#define CREATES(name)                                                                              \
    int name(void **handle) {                                                                      \
        static _Atomic uintptr_t last;                                                             \
        *handle = (void *)++last;                                                                  \
        return 0;                                                                                  \
    }

/* ---- cuBLAS ---- */

CREATES(cublasCreate_v2)
CREATES(cublasLtCreate)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasLtMatmul)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSgemmEx)
SUCCEEDS(cublasSgemmStridedBatched)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cublasSgemv_v2)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *results,
                                   int *count) {
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d, (void)preference;
    (void)wanted, (void)results;
    *count = 1;
    return 0;
}

/* ---- cuDNN's older convolution calls, which TORCH_CUDNN_V8_API_DISABLED=1 selects ---- */

CREATES(cudnnCreate)
CREATES(cudnnCreateConvolutionDescriptor)
CREATES(cudnnCreateFilterDescriptor)
CREATES(cudnnCreateTensorDescriptor)
SUCCEEDS(cudnnConvolutionForward)
SUCCEEDS(cudnnDestroyConvolutionDescriptor)
SUCCEEDS(cudnnDestroyFilterDescriptor)
SUCCEEDS(cudnnDestroyTensorDescriptor)
SUCCEEDS(cudnnSetConvolutionGroupCount)
SUCCEEDS(cudnnSetConvolutionMathType)
SUCCEEDS(cudnnSetConvolutionNdDescriptor)
SUCCEEDS(cudnnSetFilterNdDescriptor)
SUCCEEDS(cudnnSetStream)
SUCCEEDS(cudnnSetTensorNdDescriptor)

/* The workspace that the latest search was given. */
size_t standin_search_workspace;

/* Algorithm N needs 8 MiB times 2 to the N. */
int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *input, void *filter,
                                            void *convolution, void *output, int algorithm,
                                            size_t *size) {
    (void)handle, (void)input, (void)filter, (void)convolution, (void)output;
    *size = (size_t)8 << (20 + algorithm);
    return 0;
}

int cudnnFindConvolutionForwardAlgorithmEx(void *handle, void *input, void *input_data,
                                           void *filter, void *filter_data, void *convolution,
                                           void *output, void *output_data, int wanted, int *count,
                                           void *results, void *workspace, size_t workspace_size) {
    (void)handle, (void)input, (void)input_data, (void)filter, (void)filter_data;
    (void)convolution, (void)output, (void)output_data, (void)wanted, (void)workspace;
    enum { RESULT_SIZE = 48 };
    memset(results, 0, RESULT_SIZE); /* algorithm 0 succeeded, with no workspace */
    *count = 1;
    standin_search_workspace = workspace_size;
    return 0;
}
