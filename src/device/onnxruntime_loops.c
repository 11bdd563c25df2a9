/* ONNX Runtime has no call that tells, and no symbols. But all its loops run through the same few
 * functions, so an operator of ours runs one and notes their return addresses. */
#include "device/onnxruntime_loops.h"

#include "base/lock.h"

#include <pthread.h>

enum { UNTRIED, PROBING, KNOWN, UNKNOWN };
/* This is ten seconds or more. The probe may need a lock that the asking thread holds, such as the
 * loader's, and a forked child does not inherit the probe's thread. */
enum { MOST_PAUSES = 200000 };

/* The protobuf of a graph with one node, tallyheap's Probe, whose output is the float tensor y. */
static const char model[] = "\x08\x08\x3a\x25\x0a\x15\x12\x01y\x22\x05Probe\x3a\x09tallyheap"
                            "\x12\x01g\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01"
                            "\x42\x0d\x0a\x09tallyheap\x10\x01";

typedef struct probe {
    th_ort_operator base;
    th_ort_loops *loops;
    pthread_t leader;
    const void *kernels_caller;
    atomic_bool has_looked;
} probe;

/* ---- The operator ---- */

/* A helper's stack also has the thread pool's frames, which other work shares. So the leader looks,
 * and its helper waits in order to leave it an iteration. */
static void iterate(void *context, size_t index) {
    (void)index;
    probe *self = context;
    if (pthread_equal(pthread_self(), self->leader) && !self->has_looked) {
        void **marks = self->loops->marks + self->loops->mark_count;
        const size_t depth = th_stack_returns(marks, __builtin_return_address(0));
        for (size_t i = 0; i < depth; i++)
            if (marks[i] == self->kernels_caller)
                self->loops->mark_count += i;
        self->has_looked = true;
    }
    while (!self->has_looked)
        th_pause();
}

static bool succeeds(const th_ort_api *api, th_ort_status refusal) {
    api->ReleaseStatus(refusal);
    return refusal == NULL;
}

static void compute(void *kernel, struct OrtKernelContext *context) {
    probe *self = kernel;
    const th_ort_api *api = self->loops->api;
    self->kernels_caller = __builtin_return_address(0);
    (void)succeeds(api, api->KernelContext_ParallelFor(context, iterate, 2, 0, self));
}

static void *create_kernel(const th_ort_operator *self, const th_ort_api *api,
                           const struct OrtKernelInfo *node) {
    (void)api, (void)node;
    return th_pointer_to(th_address_of(self));
}

static void destroy_kernel(void *kernel) {
    (void)kernel;
}

static const char *name(const th_ort_operator *self) {
    (void)self;
    return "Probe";
}

static const char *provider(const th_ort_operator *self) {
    (void)self;
    return "CPUExecutionProvider";
}

static int type(const th_ort_operator *self, size_t index) {
    (void)self, (void)index;
    return TH_ORT_FLOAT;
}

static int required(const th_ort_operator *self, size_t index) {
    (void)self, (void)index;
    return TH_ORT_REQUIRED;
}

static size_t none(const th_ort_operator *self) {
    (void)self;
    return 0;
}

static size_t one(const th_ort_operator *self) {
    (void)self;
    return 1;
}

/* ---- Its session ---- */

static bool learn_marks(th_ort_loops *loops, const char *dynamic_block_base) {
    static const char *const output_name = "y";
    const th_ort_api *api = loops->api;
    const size_t former_count = loops->mark_count;
    probe self = {
        .base = {TH_ORT_OPERATOR_VERSION, create_kernel, name, provider, type, none, type, one,
                 compute, destroy_kernel, required, .GetOutputCharacteristic = required},
        .loops = loops,
        .leader = pthread_self(),
    };
    struct OrtEnv *environment = NULL;
    struct OrtCustomOpDomain *domain = NULL;
    struct OrtSessionOptions *options = NULL;
    struct OrtSession *session = NULL;
    struct OrtValue *output = NULL;
    /* CreateEnv gives the program's environment, of which there is only one. */
    if (succeeds(api, api->CreateEnv(TH_ORT_LOGGING_LEVEL_WARNING, "Default", &environment)) &&
        succeeds(api, api->CreateCustomOpDomain("tallyheap", &domain)) &&
        succeeds(api, api->CustomOpDomain_Add(domain, &self.base)) &&
        succeeds(api, api->CreateSessionOptions(&options)) &&
        succeeds(api, api->AddCustomOpDomain(options, domain)) &&
        succeeds(api, api->SetIntraOpNumThreads(options, 2)) &&
        succeeds(api, api->AddSessionConfigEntry(options, "session.dynamic_block_base",
                                                 dynamic_block_base)) &&
        succeeds(api, api->CreateSessionFromArray(environment, model, sizeof model - 1, options,
                                                  &session)))
        (void)succeeds(api, api->Run(session, NULL, NULL, NULL, 0, &output_name, 1, &output));
    api->ReleaseValue(output);
    api->ReleaseSession(session);
    api->ReleaseSessionOptions(options);
    api->ReleaseCustomOpDomain(domain);
    api->ReleaseEnv(environment);
    return loops->mark_count > former_count;
}

/* ONNX Runtime has two ways to divide a loop, each with code of its own. */
static void *run_probes(void *argument) {
    th_ort_loops *loops = argument;
    loops->state = learn_marks(loops, "0") && learn_marks(loops, "1") ? KNOWN : UNKNOWN;
    return NULL;
}

/* The probe has its own thread, since the asking one may lead a loop, and loops do not nest. It
 * does not run at the install, since a process's first session decides how denormals are treated.
 */
static bool are_marks_known(th_ort_loops *loops) {
    if (atomic_compare_exchange_strong(&loops->state, &(int){UNTRIED}, PROBING)) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run_probes, loops) == 0)
            (void)pthread_detach(thread);
        else
            loops->state = UNTRIED;
    }
    for (int pauses = 0; loops->state == PROBING && pauses < MOST_PAUSES; pauses++)
        th_pause();
    (void)atomic_compare_exchange_strong(&loops->state, &(int){PROBING}, UNKNOWN);
    return loops->state == KNOWN;
}

th_ort_place th_ort_find_place(th_ort_loops *loops) {
    void *returns[TH_MAX_FRAMES];
    const size_t depth = th_stack_returns(returns, __builtin_return_address(0));
    if (depth == 0 || !are_marks_known(loops))
        return TH_ORT_PLACE_UNKNOWN;
    for (size_t i = 0; i < depth; i++)
        for (size_t k = 0; k < loops->mark_count; k++)
            if (returns[i] == loops->marks[k])
                return TH_ORT_IN_LOOP;
    return TH_ORT_OUTSIDE_LOOPS;
}
