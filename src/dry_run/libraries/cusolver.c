/* cuSOLVER's dense calls. Every factorisation succeeds, and no row is exchanged. */
#include <string.h>

#include "dry_run/libraries/calls.h"

CREATES(cusolverDnCreate)
CREATES(cusolverDnCreateGesvdjInfo)
CREATES(cusolverDnCreateParams)
CREATES(cusolverDnCreateSyevjInfo)
SUCCEEDS(cusolverDnDestroy)
SUCCEEDS(cusolverDnDestroyGesvdjInfo)
SUCCEEDS(cusolverDnDestroyParams)
SUCCEEDS(cusolverDnDestroySyevjInfo)
SUCCEEDS(cusolverDnSetStream)
SUCCEEDS(cusolverDnXgesvdjSetMaxSweeps)
SUCCEEDS(cusolverDnXgesvdjSetSortEig)
SUCCEEDS(cusolverDnXgesvdjSetTolerance)
SUCCEEDS(cusolverDnXsyevjSetSortEig)

static void report_success(void *infos, int count) {
    TH_DRY_NOTE_ONCE(WORKSPACE_CAVEAT("cuSOLVER", "matrix factorisations"));
    th_library_zero(infos, count);
}

static void keep_rows(void *pivots, int rows, int columns) {
    th_library_count_up(pivots, 1, rows < columns ? rows : columns, 1);
}

/* The numbers are the places of the outputs among the arguments. */
#define SOLVES(name, info) DOES(name, (info) + 1, report_success(argument[info], 1))
#define SOLVES_BATCH(name, info, batch)                                                            \
    DOES(name, (batch) + 1, report_success(argument[info], INT_AT(batch)))
#define SIZES(name, elements)                                                                      \
    DOES(name##_bufferSize, (elements) + 1, *(int *)argument[elements] = 0)

/* ---- Calls with the element type in their name ---- */

#define QR(name) SIZES(name, 5) SOLVES(name, 8)
#define SVD(name) SIZES(name, 3) SOLVES(name, 15)
#define JACOBI_SVD(name)                                                                           \
    SIZES(name, 12) SOLVES(name, 14) SIZES(name##Batched, 11) SOLVES_BATCH(name##Batched, 13, 15)
#define APPROXIMATE_SVD(name)                                                                      \
    SIZES(name, 16)                                                                                \
    DOES(name, 21, report_success(argument[18], INT_AT(20));                                       \
         if (argument[19] != NULL) memset(argument[19], 0, (size_t)INT_AT(20) * sizeof(double)))
#define LU(name)                                                                                   \
    SIZES(name, 5)                                                                                 \
    DOES(name, 8, keep_rows(argument[6], INT_AT(1), INT_AT(2)), report_success(argument[7], 1))
#define LU_SOLVE(name) SOLVES(name, 9)
#define CHOLESKY(name) SIZES(name, 5) SOLVES(name, 7) SOLVES_BATCH(name##Batched, 5, 6)
#define CHOLESKY_SOLVE(name) SOLVES(name, 8) SOLVES(name##Batched, 8)
#define LDL(name)                                                                                  \
    SIZES(name, 4)                                                                                 \
    DOES(name, 9, keep_rows(argument[5], INT_AT(2), INT_AT(2)), report_success(argument[8], 1))

FOR_TYPES(QR, cusolverDn, geqrf)
FOR_TYPES(SVD, cusolverDn, gesvd)
FOR_TYPES(JACOBI_SVD, cusolverDn, gesvdj)
FOR_TYPES(APPROXIMATE_SVD, cusolverDn, gesvdaStridedBatched)
FOR_TYPES(LU, cusolverDn, getrf)
FOR_TYPES(LU_SOLVE, cusolverDn, getrs)
FOR_TYPES(CHOLESKY, cusolverDn, potrf)
FOR_TYPES(CHOLESKY_SOLVE, cusolverDn, potrs)
FOR_TYPES(LDL, cusolverDn, sytrf)

/* These are named "orthogonal" and "symmetric" when real, "unitary" and "Hermitian" if complex. */
#define FOR_REAL_AND_COMPLEX(define, real, complex)                                                \
    define(cusolverDnS##real) define(cusolverDnD##real) define(cusolverDnC##complex)               \
        define(cusolverDnZ##complex)
#define FORM_Q(name) SIZES(name, 7) SOLVES(name, 9)
#define APPLY_Q(name) SIZES(name, 11) SOLVES(name, 13)
#define EIGEN(name) SIZES(name, 7) SOLVES(name, 9)
#define JACOBI_EIGEN(name) EIGEN(name) SIZES(name##Batched, 7) SOLVES_BATCH(name##Batched, 9, 11)

FOR_REAL_AND_COMPLEX(FORM_Q, orgqr, ungqr)
FOR_REAL_AND_COMPLEX(APPLY_Q, ormqr, unmqr)
FOR_REAL_AND_COMPLEX(EIGEN, syevd, heevd)
FOR_REAL_AND_COMPLEX(JACOBI_EIGEN, syevj, heevj)

/* ---- Calls for any element type, which have a workspace on the device and one on the host ---- */

#define SIZES_BOTH(name, bytes)                                                                    \
    DOES(name##_bufferSize, (bytes) + 2, *(size_t *)argument[bytes] = 0,                           \
         *(size_t *)argument[(bytes) + 1] = 0)
#define ANY_TYPE(name, bytes) SIZES_BOTH(name, bytes) SOLVES(name, (bytes) + 4)

ANY_TYPE(cusolverDnXgeev, 17)
ANY_TYPE(cusolverDnXgeqrf, 10)
ANY_TYPE(cusolverDnXpotrf, 8)
ANY_TYPE(cusolverDnXsyevd, 11)
ANY_TYPE(cusolverDnXsytrs, 11)
SIZES_BOTH(cusolverDnXsyevBatched, 11)
SOLVES_BATCH(cusolverDnXsyevBatched, 15, 16)
SOLVES(cusolverDnXpotrs, 11)
