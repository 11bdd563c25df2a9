/* Stream capture and graphs. A graph is the list of its work in the order of submission, which is
 * one of the orders that its dependencies allow. */
#include "dry_run/driver/driver.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct node {
    th_standin_work work;
    struct node *next;
} node;

/* Something of the program's, which it wants destroyed after the graphs that use it. */
typedef struct user_object {
    void *pointer;
    th_cu_host_function destroy;
    _Atomic unsigned references;
} user_object;

typedef struct hold {
    user_object *object;
    unsigned references;
    struct hold *next;
} hold;

typedef struct th_standin_graph {
    uint64_t capture;
    th_cu_stream origin;
    node *first, *last;
    size_t node_count;
    hold *holds;
    _Atomic size_t owners; /* itself, and what was instantiated from it */
} th_standin_graph;

/* A stream that is in a capture. */
typedef struct member {
    th_cu_stream stream;
    th_standin_graph *graph;
    struct member *next;
} member;

static member *_Atomic members;
static uint64_t last_capture;

static th_standin_graph *graph_of(th_cu_stream stream) {
    for (const member *each = members; each != NULL; each = each->next)
        if (each->stream == stream)
            return each->graph;
    return NULL;
}

static void join(th_cu_stream stream, th_standin_graph *graph) {
    member *joined = th_standin_record(sizeof *joined);
    *joined = (member){stream, graph, members};
    members = joined;
}

uint64_t th_standin_capture_of(th_cu_stream stream) {
    if (members == NULL)
        return 0;
    th_standin_lock();
    const th_standin_graph *graph = graph_of(stream);
    const uint64_t capture = graph != NULL ? graph->capture : 0;
    (void)th_standin_unlock(0);
    return capture;
}

void th_standin_join_capture(th_cu_stream stream, uint64_t capture) {
    th_standin_lock();
    const member *found = members;
    while (found != NULL && found->graph->capture != capture)
        found = found->next;
    if (found != NULL && graph_of(stream) == NULL)
        join(stream, found->graph);
    (void)th_standin_unlock(0);
}

static void append(th_standin_graph *graph, th_standin_work work) {
    node *added = th_standin_record(sizeof *added);
    added->work = work;
    *(graph->last != NULL ? &graph->last->next : &graph->first) = added;
    graph->last = added;
    graph->node_count++;
}

static bool captures(th_cu_stream stream, th_standin_work work) {
    th_standin_lock();
    th_standin_graph *graph = graph_of(stream);
    if (graph != NULL)
        append(graph, work);
    return th_standin_unlock(graph != NULL);
}

int th_standin_submit(th_cu_stream stream, th_standin_work work) {
    if ((members == NULL || !captures(stream, work)) && work.run != NULL)
        work.run(&work);
    return 0;
}

int cuThreadExchangeStreamCaptureMode(th_cu_capture_mode *mode) {
    static _Thread_local th_cu_capture_mode of_thread;
    const th_cu_capture_mode former = of_thread;
    of_thread = *mode;
    *mode = former;
    return 0;
}

int cuStreamBeginCapture_v2(th_cu_stream stream, th_cu_capture_mode mode) {
    (void)mode;
    if (th_standin_stream_index(stream) == 0 && stream != TH_CU_STREAM_PER_THREAD)
        return TH_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    th_standin_lock();
    if (graph_of(stream) != NULL)
        return th_standin_unlock(TH_CUDA_ERROR_ILLEGAL_STATE);
    th_standin_graph *graph = th_standin_record(sizeof *graph);
    *graph = (th_standin_graph){.capture = ++last_capture, .origin = stream, .owners = 1};
    /* This kernel stands for those of the libraries, which launch none. PyTorch warns of an empty
     * graph. */
    append(graph, (th_standin_work){0});
    join(stream, graph);
    return th_standin_unlock(0);
}

int cuStreamEndCapture(th_cu_stream stream, th_cu_graph *handle) {
    th_standin_lock();
    th_standin_graph *graph = graph_of(stream);
    *handle = NULL;
    if (graph == NULL || graph->origin != stream)
        return th_standin_unlock(TH_CUDA_ERROR_ILLEGAL_STATE);
    member *others = NULL;
    for (member *each = members, *next = NULL; each != NULL; each = next) {
        next = each->next;
        if (each->graph == graph) {
            free(each);
        } else {
            each->next = others;
            others = each;
        }
    }
    members = others;
    *handle = graph;
    return th_standin_unlock(0);
}

int cuStreamIsCapturing(th_cu_stream stream, th_cu_capture_status *status) {
    *status = th_standin_capture_of(stream) != 0 ? TH_CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                 : TH_CU_STREAM_CAPTURE_STATUS_NONE;
    return 0;
}

int cuStreamGetCaptureInfo_v3(th_cu_stream stream, th_cu_capture_status *status, uint64_t *id,
                              th_cu_graph *handle, const th_cu_graph_node **ends,
                              const th_cu_edge **edges, size_t *end_count) {
    const uint64_t capture = th_standin_capture_of(stream);
    *status = capture != 0 ? TH_CU_STREAM_CAPTURE_STATUS_ACTIVE : TH_CU_STREAM_CAPTURE_STATUS_NONE;
    if (id != NULL)
        *id = capture;
    if (handle != NULL)
        *handle = NULL;
    if (handle != NULL && capture != 0) {
        th_standin_lock();
        *handle = graph_of(stream);
        (void)th_standin_unlock(0);
    }
    if (ends != NULL)
        *ends = NULL;
    if (edges != NULL)
        *edges = NULL;
    if (end_count != NULL)
        *end_count = 0;
    return 0;
}

int cuGraphGetNodes(th_cu_graph handle, th_cu_graph_node *nodes, size_t *count) {
    const th_standin_graph *graph = handle;
    th_standin_lock();
    node *next = graph->first;
    for (size_t i = 0; nodes != NULL && i < *count; i++) {
        nodes[i] = next;
        next = next != NULL ? next->next : NULL;
    }
    if (nodes == NULL || *count > graph->node_count)
        *count = graph->node_count;
    return th_standin_unlock(0);
}

int cuGraphInstantiateWithFlags(th_cu_graph_exec *runnable, th_cu_graph handle,
                                unsigned long long flags) {
    (void)flags;
    *runnable = handle;
    if (handle == NULL)
        return TH_CUDA_ERROR_INVALID_VALUE;
    ((th_standin_graph *)handle)->owners++;
    return 0;
}

int cuGraphLaunch(th_cu_graph_exec runnable, th_cu_stream stream) {
    const th_standin_graph *graph = runnable;
    if (graph == NULL)
        return TH_CUDA_ERROR_INVALID_VALUE;
    for (const node *each = graph->first; each != NULL; each = each->next)
        (void)th_standin_submit(stream, each->work);
    return 0;
}

int cuGraphDestroy(th_cu_graph handle) {
    th_standin_graph *graph = handle;
    if (graph == NULL)
        return TH_CUDA_ERROR_INVALID_VALUE;
    if (--graph->owners > 0)
        return 0;
    for (node *each = graph->first, *next = NULL; each != NULL; each = next) {
        next = each->next;
        free(each);
    }
    for (hold *each = graph->holds, *next = NULL; each != NULL; each = next) {
        next = each->next;
        (void)cuUserObjectRelease(each->object, each->references);
        free(each);
    }
    free(graph);
    return 0;
}

int cuGraphExecDestroy(th_cu_graph_exec runnable) {
    return cuGraphDestroy(runnable);
}

int cuUserObjectCreate(th_cu_user_object *handle, void *pointer, th_cu_host_function destroy,
                       unsigned references, unsigned flags) {
    (void)flags;
    user_object *object = *handle = th_standin_record(sizeof *object);
    *object = (user_object){pointer, destroy, references};
    return 0;
}

int cuUserObjectRelease(th_cu_user_object handle, unsigned references) {
    user_object *object = handle;
    if (atomic_fetch_sub(&object->references, references) == references) {
        object->destroy(object->pointer);
        free(object);
    }
    return 0;
}

int cuGraphRetainUserObject(th_cu_graph handle, th_cu_user_object held, unsigned references,
                            unsigned flags) {
    th_standin_graph *graph = handle;
    user_object *object = held;
    if ((flags & TH_CU_GRAPH_USER_OBJECT_MOVE) == 0)
        object->references += references;
    hold *added = th_standin_record(sizeof *added);
    th_standin_lock();
    *added = (hold){object, references, graph->holds};
    graph->holds = added;
    return th_standin_unlock(0);
}
