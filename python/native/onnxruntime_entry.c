/* ONNX Runtime's Python module exports no C function. But it loads libraries of custom operators,
 * and gives them its API and the session's options. This one has no operators. */
#include "../../src/device/onnxruntime_api.h"

#include <tallyheap/onnxruntime.h>

TALLY_API th_ort_status RegisterCustomOps(struct OrtSessionOptions *options,
                                          const struct OrtApiBase *base);

/* tallyheap.onnxruntime has checked the version. */
th_ort_status RegisterCustomOps(struct OrtSessionOptions *options, const struct OrtApiBase *base) {
    const th_ort_api *api = ((const th_ort_api_base *)base)->GetApi(TH_ORT_VERSION);
    /* This gives the environment that the module has made, and which it never releases either. */
    struct OrtEnv *environment = NULL;
    th_ort_status refusal = api->CreateEnv(TH_ORT_LOGGING_LEVEL_WARNING, "Default", &environment);
    if (refusal != NULL || tally_onnxruntime_install(base, environment, options) == TALLY_OK)
        return refusal;
    return api->CreateStatus(TH_ORT_FAIL, tally_last_error());
}
