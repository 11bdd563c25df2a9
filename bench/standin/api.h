/* The driver functions that the stand-in exports: tallyheap's, and those that only peers need. */
#ifndef BENCH_STANDIN_API_H
#define BENCH_STANDIN_API_H

#include "backend/cuda/api.h"
#include "standin.h"

#define STANDIN_DECLARE(name, ...) STANDIN_API th_cu_result name(__VA_ARGS__);
TH_CUDA_FUNCTIONS(STANDIN_DECLARE)
STANDIN_DECLARE(cuCtxGetDevice, int *)

#endif
