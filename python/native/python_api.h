/* The part of CPython's API that libtallyheap_stack calls. It is the same in every release since
 * 3.9, so one build that includes none of Python's headers suits them all. */
#ifndef TH_PYTHON_API_H
#define TH_PYTHON_API_H

#include <stddef.h>

typedef struct python_object object;

int Py_IsInitialized(void);
void Py_DecRef(object *owned);
void *PyGILState_GetThisThreadState(void);
int PyGILState_Ensure(void);
int PyGILState_Check(void);
void PyGILState_Release(int former);
object *PyThreadState_GetFrame(void *thread);
object *PyFrame_GetBack(object *frame);
object *PyFrame_GetCode(object *frame);
int PyFrame_GetLineNumber(object *frame);
object *PyObject_GetAttr(object *owner, object *name);
object *PyObject_GetAttrString(object *owner, const char *name);
object *PyUnicode_InternFromString(const char *text);
const char *PyUnicode_AsUTF8(object *text);
void PyErr_Fetch(object **type, object **value, object **traceback);
void PyErr_Restore(object *type, object *value, object *traceback);
void PyErr_Clear(void);
/* Since 3.10. Only later releases make objects while the stack is walked. */
__attribute__((weak)) int PyGC_Disable(void);
__attribute__((weak)) int PyGC_Enable(void);

typedef object *(*vectorcall)(object *callable, object *const *arguments, size_t count,
                              object *keywords);

/* PyMethodDef, for a function that takes a tuple and a dict. */
typedef struct python_method {
    const char *name;
    object *(*call)(object *self, object *arguments, object *keywords);
    int flags;
    const char *doc;
} python_method;

enum { TAKES_TUPLE_AND_DICT = 3 };

void Py_IncRef(object *borrowed);
object *PyBool_FromLong(long value);
char *PyBytes_AsString(object *bytes);
object *PyCFunction_NewEx(python_method *method, object *self, object *module);
object *PyDict_GetItem(object *dict, object *key);
int PyList_Append(object *list, object *item);
object *PyList_GetItem(object *list, ptrdiff_t index);
object *PyList_New(ptrdiff_t size);
ptrdiff_t PyList_Size(object *list);
long PyLong_AsLong(object *number);
object *PyLong_FromVoidPtr(void *pointer);
object *PyObject_Call(object *callable, object *arguments, object *keywords);
object *PyObject_CallFunctionObjArgs(object *callable, ...);
object *PyObject_Type(object *instance);
object *PyTuple_GetItem(object *tuple, ptrdiff_t index);
ptrdiff_t PyTuple_Size(object *tuple);
int PyType_IsSubtype(object *type, object *base);
/* Since 3.12. */
__attribute__((weak)) void PyFunction_SetVectorcall(object *function, vectorcall call);

#endif
