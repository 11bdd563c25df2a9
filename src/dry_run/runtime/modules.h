/* The kernels that nvcc's code registers when its library is loaded. */
#ifndef TH_DRY_RUN_RUNTIME_MODULES_H
#define TH_DRY_RUN_RUNTIME_MODULES_H

/* The architecture whose code a card would run for a kernel, such as 86 on a card of 89, or 0 if it
 * has none. CUB fails on an architecture that it was not built for. */
int th_runtime_built_for(const void *kernel, int capability);

#endif
