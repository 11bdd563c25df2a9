/* cuSPARSE's products with dense tensors. A sum or product of two sparse matrices is left unknown,
 * because the size of its result depends on their contents. */
#include "dry_run/libraries/calls.h"

CREATES(cusparseCreate)
CREATES(cusparseCreateCoo)
CREATES(cusparseCreateCsr)
CREATES(cusparseCreateDnMat)
CREATES(cusparseCreateDnVec)
CREATES(cusparseCreateMatDescr)
CREATES(cusparseSpSM_createDescr)
CREATES(cusparseSpSV_createDescr)
SUCCEEDS(cusparseCooSetStridedBatch)
SUCCEEDS(cusparseCsrSetStridedBatch)
SUCCEEDS(cusparseDestroy)
SUCCEEDS(cusparseDestroyDnMat)
SUCCEEDS(cusparseDestroyDnVec)
SUCCEEDS(cusparseDestroyMatDescr)
SUCCEEDS(cusparseDestroySpMat)
SUCCEEDS(cusparseDnMatSetStridedBatch)
SUCCEEDS(cusparseSetMatDiagType)
SUCCEEDS(cusparseSetMatFillMode)
SUCCEEDS(cusparseSetMatIndexBase)
SUCCEEDS(cusparseSetMatType)
SUCCEEDS(cusparseSetPointerMode)
SUCCEEDS(cusparseSetStream)
SUCCEEDS(cusparseSpMatSetAttribute)
SUCCEEDS(cusparseSpSM_destroyDescr)
SUCCEEDS(cusparseSpSV_destroyDescr)

static void give_no_buffer(size_t *size) {
    TH_DRY_NOTE_ONCE(WORKSPACE_CAVEAT("cuSPARSE", "operations on sparse matrices"));
    *size = 0;
}
#define SIZES(name, index) DOES(name, (index) + 1, give_no_buffer(argument[index]))

/* ---- Products and triangular systems ---- */

SIZES(cusparseSDDMM_bufferSize, 10)
SIZES(cusparseSpMM_bufferSize, 10)
SIZES(cusparseSpMV_bufferSize, 9)
SIZES(cusparseSpSM_bufferSize, 10)
SIZES(cusparseSpSV_bufferSize, 9)
SUCCEEDS(cusparseSDDMM)
SUCCEEDS(cusparseSDDMM_preprocess)
SUCCEEDS(cusparseSpMM)
SUCCEEDS(cusparseSpMV)
SUCCEEDS(cusparseSpSM_analysis)
SUCCEEDS(cusparseSpSM_solve)
SUCCEEDS(cusparseSpSV_analysis)
SUCCEEDS(cusparseSpSV_solve)
FOR_TYPES(SUCCEEDS, cusparse, bsrmm)
FOR_TYPES(SUCCEEDS, cusparse, bsrmv)

/* ---- Indices, which only the calls above read. A sort leaves them in their order. ---- */

SIZES(cusparseXcoosort_bufferSizeExt, 6)
SIZES(cusparseXcsrsort_bufferSizeExt, 6)
SUCCEEDS(cusparseXcoosortByRow)
SUCCEEDS(cusparseXcsrsort)
DOES(cusparseCreateIdentityPermutation, 3, th_library_count_up(argument[2], 0, INT_AT(1), 1))
DOES(cusparseXcoo2csr, 5, th_library_zero(argument[4], INT_AT(3) + 1))
DOES(cusparseXcsr2coo, 5, th_library_zero(argument[4], INT_AT(2)))
