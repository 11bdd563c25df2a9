/* ONNX Runtime's CPU memory, from the default allocator of TALLY_CPU. */
#ifndef TALLYHEAP_ONNXRUNTIME_H
#define TALLYHEAP_ONNXRUNTIME_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

struct OrtApiBase;
struct OrtEnv;
struct OrtSessionOptions;

/* Sessions that are made from `options` from now on allocate from tallyheap. `base` is the result
 * of OrtGetApiBase(), of release 1.23 or later.
 *
 * It makes tallyheap the shared CPU allocator of `environment`, in place of any other. In `options`
 * it turns shared allocators on and memory patterns off. Nothing needs to be released, and ONNX
 * Runtime's library stays loaded from then on.
 *
 * The allocator reports a failure as ONNX Runtime's own do, by a C++ exception. CreateSession and
 * Run turn that into a status, whose message has that of tally_last_error(). */
TALLY_API tally_status tally_onnxruntime_install(const struct OrtApiBase *base,
                                                 struct OrtEnv *environment,
                                                 struct OrtSessionOptions *options);

#ifdef __cplusplus
}
#endif
#endif
