/* What a card's compute capability implies. The tests' strict driver shares properties.c. */
#ifndef TH_DRY_RUN_DRIVER_PROPERTIES_H
#define TH_DRY_RUN_DRIVER_PROPERTIES_H

#include "dry_run/cards.h"

#include <stdbool.h>

enum { TH_GPU_DRIVER_VERSION = 13000 };

/* By CUdevice_attribute. False if it is not known. */
bool th_gpu_attribute(const th_gpu_card *card, int attribute, int *value);
/* By CUfunction_attribute, for a kernel that uses few registers and no static shared memory. */
int th_gpu_kernel_attribute(const th_gpu_card *card, int attribute);
/* How many blocks of that kernel fit on one multiprocessor. */
int th_gpu_resident_blocks(const th_gpu_card *card, int threads, size_t shared_bytes);

#endif
