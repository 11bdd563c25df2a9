/* cuBLAS and cuBLASLt. PyTorch chooses the size of their workspaces itself, so those are exact. */
#include <stdlib.h>
#include <string.h>

#include "dry_run/libraries/calls.h"

/* ---- Handles ---- */

typedef struct handle {
    int math_mode, pointer_mode;
} handle;
#define HANDLE ((handle *)argument[0])

DOES(cublasCreate_v2, 1, *(handle **)argument[0] = th_library_allocate(sizeof(handle)))
DOES(cublasDestroy_v2, 1, free(HANDLE))
DOES(cublasSetMathMode, 2, HANDLE->math_mode = INT_AT(1))
DOES(cublasGetMathMode, 2, *(int *)argument[1] = HANDLE->math_mode)
DOES(cublasSetPointerMode_v2, 2, HANDLE->pointer_mode = INT_AT(1))
DOES(cublasGetPointerMode_v2, 2, *(int *)argument[1] = HANDLE->pointer_mode)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)

/* ---- Products ---- */

SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmBatchedEx)
SUCCEEDS(cublasGemmGroupedBatchedEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
SUCCEEDS(cublasSgemmEx)
FOR_TYPES(SUCCEEDS, cublas, gemm_v2)
FOR_TYPES(SUCCEEDS, cublas, gemmBatched)
FOR_TYPES(SUCCEEDS, cublas, gemmStridedBatched)
FOR_TYPES(SUCCEEDS, cublas, gemv_v2)

enum { CUBLAS_POINTER_MODE_DEVICE = 1 };

/* On the device a dot product is a tensor like any other. PyTorch asks for none on the host. */
#define DOT(name)                                                                                  \
    DOES(name, 1,                                                                                  \
         if (HANDLE->pointer_mode != CUBLAS_POINTER_MODE_DEVICE)                                   \
             th_dry_stop("the stand-in for " #name " cannot give a result to the host"))
DOT(cublasSdot_v2)
DOT(cublasDdot_v2)
DOT(cublasCdotc_v2)
DOT(cublasCdotu_v2)
DOT(cublasZdotc_v2)
DOT(cublasZdotu_v2)
DOT(cublasDotEx)

/* ---- Solvers: every matrix is regular, and no row is exchanged ---- */

#define LEAST_SQUARES(name)                                                                        \
    DOES(name, 12, *(int *)argument[9] = 0; th_library_zero(argument[10], INT_AT(11)))
#define QR(name) DOES(name, 7, *(int *)argument[6] = 0)
#define LU(name)                                                                                   \
    DOES(name, 7, th_library_zero(argument[5], INT_AT(6));                                         \
         th_library_count_up(argument[4], 1, INT_AT(1), INT_AT(6)))
#define LU_SOLVE(name) DOES(name, 10, *(int *)argument[9] = 0)

FOR_TYPES(LEAST_SQUARES, cublas, gelsBatched)
FOR_TYPES(QR, cublas, geqrfBatched)
FOR_TYPES(LU, cublas, getrfBatched)
FOR_TYPES(LU_SOLVE, cublas, getrsBatched)
FOR_TYPES(SUCCEEDS, cublas, trsm_v2)
FOR_TYPES(SUCCEEDS, cublas, trsmBatched)

/* ---- cuBLASLt ---- */

CREATES(cublasLtGroupedMatrixLayoutCreate)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasLtMatmul)
SUCCEEDS(cublasLtMatmulAlgoConfigSetAttribute)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

enum { SIZE_OF_cublasLtMatmulAlgo_t = 64, SIZE_OF_cublasLtMatmulHeuristicResult_t = 96 };

/* There is one algorithm, all zeros, which works and needs no workspace beyond PyTorch's. */
DOES(cublasLtMatmulAlgoInit, 9, memset(argument[8], 0, SIZE_OF_cublasLtMatmulAlgo_t))
DOES(cublasLtMatmulAlgoCheck, 8, memset(argument[7], 0, SIZE_OF_cublasLtMatmulHeuristicResult_t))
DOES(cublasLtMatmulAlgoGetHeuristic, 10, *(int *)argument[9] = 1,
     memset(argument[8], 0, SIZE_OF_cublasLtMatmulHeuristicResult_t))

DEFINE(cublasLtMatmulAlgoConfigGetAttribute, const void *algorithm, int attribute, void *value,
       size_t size, size_t *written) {
    (void)algorithm, (void)attribute;
    if (value != NULL)
        memset(value, 0, size);
    if (written != NULL)
        *written = size;
    return 0;
}
