/* An NVTX injection library, built against NVIDIA's own headers. */
#include "tool_model.h"

#include "support/check.h"

#include <nvtx3/nvToolsExtMem.h>

#define REQUIRE_SIZED(batch)                                                                       \
    require((batch)->extCompatID == NVTX_EXT_COMPATID_MEM && (batch)->structSize == sizeof *(batch))

static range read_range(const nvtxMemVirtualRangeDesc_t *description, size_t size) {
    require(size == sizeof *description);
    return (range){(uintptr_t)description->ptr, description->size};
}

static nvtxMemHeapHandle_t add_heap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t *heap) {
    tool_check_domain(domain);
    REQUIRE_SIZED(heap);
    require(heap->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR);
    require(heap->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && heap->reserved0 == 0);
    require(heap->messageType == NVTX_MESSAGE_TYPE_ASCII && heap->message.ascii[0] == 't');
    return tool_add_heap(read_range(heap->typeSpecificDesc, heap->typeSpecificDescSize));
}

static void remove_heap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t heap) {
    tool_check_domain(domain);
    tool_remove_heap(heap);
}

static void add_regions(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t *batch) {
    tool_check_domain(domain);
    REQUIRE_SIZED(batch);
    require(batch->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && batch->regionCount == 1);
    batch->regionHandleElementsOut[0] = NULL;
    tool_add_region(batch->heap,
                    read_range(batch->regionDescElements, batch->regionDescElementSize));
}

static void remove_regions(nvtxDomainHandle_t domain,
                           const nvtxMemRegionsUnregisterBatch_t *batch) {
    tool_check_domain(domain);
    REQUIRE_SIZED(batch);
    require(batch->refType == NVTX_MEM_REGION_REF_TYPE_POINTER && batch->refCount == 1);
    require(batch->refElementSize == sizeof *batch->refElements);
    (void)ranges_remove(&tool.regions, (uintptr_t)batch->refElements[0].pointer);
}

TOOL_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);
TOOL_EXPORT int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableVersionInfo *version = get_table(NVTX_ETID_VERSIONINFO);
    require(version->struct_size == sizeof *version && version->version == NVTX_VERSION);
    version->SetInjectionNvtxVersion(NVTX_VERSION);
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    require(callbacks->struct_size == sizeof *callbacks);
    require(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size));
    require(size >= NVTX_CBID_CORE2_SIZE);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)tool_create_domain;
    tool.attachments++;
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
    require(tool.attachments == 1 && module->structSize == sizeof *module);
    require(module->moduleId == NVTX_EXT_MODULEID_MEM && module->compatId == NVTX_EXT_COMPATID_MEM);
    require(module->segmentsCount == 1 && module->segments->slotCount == NVTX_EXT_MEM_SLOT_COUNT);
    intptr_t *slots = module->segments->functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)add_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)remove_heap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)add_regions;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)remove_regions;
    return 1;
}
