/* Follows each thread into PyTorch's modules and backward passes, to label what it allocates.
 *
 * PyTorch's global module hooks would serve, but torch.compile traces them, and warns of them.
 * So this takes the place of the vectorcall of Module.__call__, as a JIT compiler does. The
 * function and its code stay the same objects, and a traceback gains no frame. */
#include "backward_thread.h"
#include "python_api.h"
#include "python_stack.h"

typedef struct context {
    tally_label label;
    bool is_nested;   /* within a module or a backward pass */
    bool is_updating; /* within an optimizer's step, whose closure may run either of those */
} context;

static _Thread_local context current;

/* What _torch_labels.py has given. The GIL guards them. */
static object *known_modules, *meet_module, *before_backward;
static vectorcall python_call;

static tally_label label_of(uint32_t phase) {
    static const uint32_t kinds[] = {[TALLY_PHASE_FORWARD] = TALLY_MEMORY_ACTIVATIONS,
                                     [TALLY_PHASE_BACKWARD] = TALLY_MEMORY_TEMPORARIES,
                                     [TALLY_PHASE_OPTIMIZER] = TALLY_MEMORY_OPTIMIZER};
    return (tally_label){kinds[phase], phase, NULL};
}

/* A thread keeps its phase between calls, which must not reach into the next recording. */
static _Atomic unsigned watch_number;
static _Atomic bool is_watching;

static context *own_context(void) {
    static _Thread_local unsigned seen_number;
    if (seen_number != watch_number && !current.is_nested) {
        seen_number = watch_number;
        current = (context){0};
        if (th_is_backward_thread())
            current = (context){label_of(TALLY_PHASE_BACKWARD), .is_nested = true};
    }
    return &current;
}

static void give_label(tally_label *label) {
    if (is_watching)
        *label = own_context()->label;
}

/* ---- Modules ---- */

/* A new reference to the module's name and the kind of what it allocates, or NULL and an error. */
static object *describe(object *module, bool is_nested) {
    object *key = is_nested ? PyLong_FromVoidPtr(module) : NULL;
    object *known = key ? PyDict_GetItem(known_modules, key) : NULL;
    Py_DecRef(key);
    if (known) {
        Py_IncRef(known);
        return known;
    }
    object *flag = PyBool_FromLong(is_nested);
    known = PyObject_CallFunctionObjArgs(meet_module, module, flag, NULL);
    Py_DecRef(flag);
    return known;
}

static object *call_module(object *function, object *const *arguments, size_t count,
                           object *keywords) {
    /* The top bit of the count is a flag. */
    if (count << 1 == 0 || !is_watching)
        return python_call(function, arguments, count, keywords);
    context *own = own_context();
    object *description = describe(arguments[0], own->is_nested);
    if (!description)
        return NULL;
    const context former = *own;
    const char *name = PyBytes_AsString(PyTuple_GetItem(description, 0));
    const uint32_t kind = (uint32_t)PyLong_AsLong(PyTuple_GetItem(description, 1));
    own->is_nested = true;
    if (kind) {
        own->label.kind = kind;
        own->label.module = *name ? name : former.label.module;
        /* A checkpoint runs its modules again in the backward pass. */
        if (former.label.phase != TALLY_PHASE_BACKWARD)
            own->label.phase = TALLY_PHASE_FORWARD;
    }
    object *result = python_call(function, arguments, count, keywords);
    *own = former;
    Py_DecRef(description);
    return result;
}

/* PEP 590: the type says where its instances keep the pointer. */
static vectorcall *vectorcall_of(object *function) {
    enum { TP_VECTORCALL_OFFSET = 7 * sizeof(void *) };
    object *type = PyObject_Type(function);
    const ptrdiff_t offset = *(const ptrdiff_t *)((const char *)type + TP_VECTORCALL_OFFSET);
    Py_DecRef(type);
    return (vectorcall *)((char *)function + offset);
}

static void set_vectorcall(object *function, vectorcall call) {
    if (PyFunction_SetVectorcall)
        PyFunction_SetVectorcall(function, call);
    else
        *vectorcall_of(function) = call;
}

/* ---- Backward passes ---- */

static object *call_backward(object *run_backward, object *arguments, object *keywords) {
    if (!is_watching)
        return PyObject_Call(run_backward, arguments, keywords);
    context *own = own_context();
    const bool is_outermost = own->label.phase != TALLY_PHASE_BACKWARD;
    uint32_t next_phase = 0;
    if (is_outermost) {
        /* This comes first, so that no search of a graph begins after before_backward's wait. */
        tally_frame frames[TH_BACKWARD_MAX_FRAMES];
        th_backward_begin(frames, th_python_stack(frames, TH_BACKWARD_MAX_FRAMES));
        object *answer = PyObject_CallFunctionObjArgs(before_backward, arguments, NULL);
        if (!answer) {
            th_backward_end();
            return NULL;
        }
        next_phase = (uint32_t)PyLong_AsLong(answer);
        Py_DecRef(answer);
    }
    const context former = *own;
    *own = (context){label_of(TALLY_PHASE_BACKWARD), true, former.is_updating};
    object *result = PyObject_Call(run_backward, arguments, keywords);
    *own = former;
    if (!own->is_nested)
        own->label = label_of(own->is_updating ? TALLY_PHASE_OPTIMIZER : next_phase);
    if (is_outermost)
        th_backward_end();
    return result;
}

/* ---- What Python calls, with the GIL ---- */

/* `call` is a Python function. The other three are borrowed until the next such call. */
TALLY_API void th_pytorch_watch(object *call, object *known, object *meet, object *before);
TALLY_API void th_pytorch_unwatch(object *call);
TALLY_API object *th_pytorch_wrap_backward(object *run_backward);
/* Returns the former phase of the thread, or 0. */
TALLY_API uint32_t th_pytorch_set_phase(uint32_t phase);
/* Returns whether the thread is within a module or a backward pass. */
TALLY_API bool th_pytorch_set_updating(bool is_updating);
TALLY_API bool th_pytorch_is_in_backward(void);
/* The instances of these types among what gc.get_objects() gives. */
TALLY_API object *th_python_find_instances(object *get_objects, object *types);

__attribute__((constructor)) static void offer_labels(void) {
    (void)tally_set_label_callback(give_label);
}

void th_pytorch_watch(object *call, object *known, object *meet, object *before) {
    known_modules = known;
    meet_module = meet;
    before_backward = before;
    if (*vectorcall_of(call) != call_module) {
        python_call = *vectorcall_of(call);
        set_vectorcall(call, call_module);
    }
    watch_number++;
    is_watching = true;
}

void th_pytorch_unwatch(object *call) {
    is_watching = false;
    if (*vectorcall_of(call) == call_module)
        set_vectorcall(call, python_call);
}

object *th_pytorch_wrap_backward(object *run_backward) {
    static python_method method = {"_engine_run_backward", call_backward, TAKES_TUPLE_AND_DICT,
                                   "_engine_run_backward(*args, **kwargs)\n--\n\n"};
    return PyCFunction_NewEx(&method, run_backward, NULL);
}

uint32_t th_pytorch_set_phase(uint32_t phase) {
    context *own = own_context();
    const uint32_t former = own->label.phase;
    own->label = label_of(phase);
    return former;
}

bool th_pytorch_set_updating(bool is_updating) {
    own_context()->is_updating = is_updating;
    return current.is_nested;
}

bool th_pytorch_is_in_backward(void) {
    return th_backward_is_running();
}

/* This is in C so that no other thread runs while the list of all objects exists. The list's
 * reference to a tuple that such a thread is still building would make its resizing fail. */
object *th_python_find_instances(object *get_objects, object *types) {
    object *all = PyObject_CallFunctionObjArgs(get_objects, NULL);
    object *found = all ? PyList_New(0) : NULL;
    for (ptrdiff_t i = 0; found && i < PyList_Size(all); i++) {
        object *item = PyList_GetItem(all, i);
        object *type = PyObject_Type(item);
        bool is_wanted = false;
        for (ptrdiff_t j = 0; j < PyTuple_Size(types); j++)
            is_wanted |= PyType_IsSubtype(type, PyTuple_GetItem(types, j)) != 0;
        Py_DecRef(type);
        if (is_wanted && PyList_Append(found, item) != 0) {
            Py_DecRef(found);
            found = NULL;
        }
    }
    Py_DecRef(all);
    return found;
}
