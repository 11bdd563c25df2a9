/* A runtime's side: one compute shader, launched on the backend's streams. */
#ifndef VULKAN_KERNEL_H
#define VULKAN_KERNEL_H

#include "vulkan_backend.h"

typedef struct kernel {
    vulkan *backend;
    VkPipelineLayout layout;
    VkPipeline pipeline;
} kernel;

/* For `count` words of 32 bits: target[i] = scale * source[i] + slope * i + base. */
typedef struct kernel_arguments {
    uint64_t target, source;
    uint32_t count, scale, slope, base;
} kernel_arguments;

/* `path` names kernel.comp, compiled to SPIR-V. */
tally_status kernel_load(vulkan *backend, const char *path, kernel *loaded);
/* Its launches must have finished. */
void kernel_unload(const kernel *self);
tally_status kernel_launch(const kernel *self, tally_stream stream, kernel_arguments arguments);

#endif
