/* A stand-in for CUDA's runtime and math libraries, over the stand-in driver. It is preloaded, so
 * it hides the real functions that it defines. Copies and fills move real bytes, in stream order.
 * Kernels and matrix products do nothing.
 *
 * It is compiled against the headers that come with the PyTorch under test, since structs and
 * signatures differ between CUDA's releases. */
#ifndef TESTS_TORCH_CUDA_RUNTIME_H
#define TESTS_TORCH_CUDA_RUNTIME_H

#include "../../standins/control.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

/* Makes this thread's device current in the driver, as the runtime does before most calls. */
void runtime_enter(void);
int runtime_device(void);
/* The two APIs number their errors alike. Keeps a failure for cudaGetLastError. */
cudaError_t runtime_result(int code);

#define ON_DEVICE(call) (runtime_enter(), runtime_result((int)(call)))

#endif
