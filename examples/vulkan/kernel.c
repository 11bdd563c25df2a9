#include "kernel.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { MOST_WORDS = 4096, SPIRV_MAGIC = 0x07230203, GROUPS = 256 };

static tally_status load_module(VkDevice device, const char *path, VkShaderModule *module) {
    uint32_t code[MOST_WORDS];
    FILE *file = fopen(path, "rb");
    if (file == NULL)
        return tally_backend_error(errno, strerror(errno));
    const size_t count = fread(code, sizeof code[0], MOST_WORDS, file);
    fclose(file);
    if (count == 0 || count == MOST_WORDS || code[0] != SPIRV_MAGIC)
        return tally_backend_error(EINVAL, "the file is not the compiled shader");
    const VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = count * sizeof code[0],
                                           .pCode = code};
    return VULKAN_CALL(vkCreateShaderModule, device, &info, NULL, module);
}

static tally_status build_pipeline(VkDevice device, VkShaderModule module, kernel *loaded) {
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(kernel_arguments)};
    const VkPipelineLayoutCreateInfo layout = {.sType =
                                                   VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &range};
    TRY(VULKAN_CALL(vkCreatePipelineLayout, device, &layout, NULL, &loaded->layout));
    const VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main"},
        .layout = loaded->layout};
    const tally_status status = VULKAN_CALL(vkCreateComputePipelines, device, VK_NULL_HANDLE, 1,
                                            &info, NULL, &loaded->pipeline);
    if (status != TALLY_OK)
        vkDestroyPipelineLayout(device, loaded->layout, NULL);
    return status;
}

tally_status kernel_load(vulkan *backend, const char *path, kernel *loaded) {
    VkDevice device = vulkan_device(backend);
    VkShaderModule module = VK_NULL_HANDLE;
    TRY(load_module(device, path, &module));
    loaded->backend = backend;
    const tally_status status = build_pipeline(device, module, loaded);
    vkDestroyShaderModule(device, module, NULL);
    return status;
}

void kernel_unload(const kernel *self) {
    vkDestroyPipeline(vulkan_device(self->backend), self->pipeline, NULL);
    vkDestroyPipelineLayout(vulkan_device(self->backend), self->layout, NULL);
}

tally_status kernel_launch(const kernel *self, tally_stream stream, kernel_arguments arguments) {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    TRY(vulkan_begin(self->backend, stream, &commands));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->pipeline);
    vkCmdPushConstants(commands, self->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments,
                       &arguments);
    vkCmdDispatch(commands, GROUPS, 1, 1);
    vulkan_end(self->backend, stream);
    return TALLY_OK;
}
