#include "python_frames.h"

#include "python_lines.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

const char *Py_GetVersion(void);
void *PySys_GetObject(const char *name);
/* These only read, given a string and an index within it. */
ptrdiff_t PyUnicode_GetLength(const void *text);
uint32_t PyUnicode_ReadChar(const void *text, ptrdiff_t index);

enum { NONE = -1 };

/* Offsets into the structs of one release, as its headers give them for 64 bits. */
struct th_python_layout {
    int minor;
    int c_frame, top_frame;               /* in the thread, and then in its C frame if any */
    int code, caller, instruction, owner; /* in a frame */
    int file, function, first, bytecode;  /* in a code object */
    int index_unit;                       /* where `instruction` is an index and not a pointer */
};

static const th_python_layout layouts[] = {
    {9, NONE, 24, 32, 24, 104, NONE, 104, 112, NONE, NONE, 1},
    {10, NONE, 24, 32, 24, 96, NONE, 104, 112, NONE, NONE, 2},
    {11, 56, 8, 32, 48, 56, 69, 112, 120, 168, 184, 0},
    {12, 56, 0, 0, 8, 56, 70, 112, 120, 176, 192, 0},
    {13, NONE, 72, 0, 8, 56, 70, 112, 120, 184, 200, 0},
    {14, NONE, 72, 0, 8, 56, 74, 112, 120, 192, 208, 0},
    {15, NONE, 72, 0, 8, 56, 74, 112, 120, 192, 208, 0},
};

const th_python_layout *th_python_layout_find(void) {
    const char *version = Py_GetVersion();
    char *rest = NULL;
    /* Only a build that traces references has sys.getobjects, and its objects are larger. */
    if (sizeof(void *) != 8 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ ||
        strncmp(version, "3.", 2) != 0 || strstr(version, "free-threading") ||
        PySys_GetObject("getobjects"))
        return NULL;
    const long minor = strtol(version + 2, &rest, 10);
    const bool is_final_release = rest[strspn(rest, ".0123456789+")] == ' ';
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts && is_final_release; i++)
        if (layouts[i].minor == minor)
            return &layouts[i];
    return NULL;
}

static const char *pointer_at(const char *object, int offset) {
    const char *pointer = NULL;
    memcpy((void *)&pointer, object + offset, sizeof pointer);
    return pointer;
}

static int int_at(const char *object, int offset) {
    int value = 0;
    memcpy(&value, object + offset, sizeof value);
    return value;
}

/* ---- Names ---- */

/* Python has no UTF-8 form of other strings than ASCII until a holder of the GIL asks for it. */
typedef struct spellings {
    char bytes[16384];
    size_t used;
} spellings;

static char *put_utf8(char *at, uint32_t letter) {
    /* A file name keeps each of its undecodable bytes in such a surrogate. */
    if (letter < 0x80 || (letter >= 0xDC80 && letter <= 0xDCFF)) {
        *at = (char)letter;
        return at + 1;
    }
    const int followers = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    *at++ = (char)(0xFF80U >> followers | letter >> (6 * followers));
    for (int i = followers - 1; i >= 0; i--)
        *at++ = (char)(0x80 | (letter >> (6 * i) & 0x3F));
    return at;
}

static const char *spell_out(const char *text, spellings *store) {
    enum { MOST_BYTES_PER_LETTER = 4 };
    const ptrdiff_t length = PyUnicode_GetLength(text);
    if ((size_t)length * MOST_BYTES_PER_LETTER >= sizeof store->bytes - store->used)
        return NULL;
    char *start = store->bytes + store->used;
    char *at = start;
    for (ptrdiff_t i = 0; i < length; i++)
        at = put_utf8(at, PyUnicode_ReadChar(text, i));
    *at = '\0';
    store->used += (size_t)(at - start) + 1;
    return start;
}

static inline const char *spell(const th_python_layout *layout, const char *text,
                                spellings *store) {
    enum { STATE = 32, COMPACT_ASCII = 0x60 };
    const int letters = layout->minor < 12 ? 48 : 40; /* 3.12 dropped a pointer before them */
    return (text[STATE] & COMPACT_ASCII) == COMPACT_ASCII ? text + letters : spell_out(text, store);
}

/* ---- Frames ---- */

typedef struct thread_memory {
    spellings names;
    th_python_lines lines;
} thread_memory;

/* False for one of the interpreter's own frames, which Python code never sees either. */
static bool read_frame(const th_python_layout *layout, const char *frame, thread_memory *memory,
                       tally_frame *found) {
    enum { FIRST_INTERNAL_OWNER = 3, REFERENCE_TAGS = 3, INSTRUCTION_SIZE = 2 };
    if (layout->owner != NONE && frame[layout->owner] >= FIRST_INTERNAL_OWNER)
        return false;
    const char *code = pointer_at(frame, layout->code);
    code -= (uintptr_t)code & REFERENCE_TAGS;
    int offset = 0;
    if (layout->index_unit > 0) {
        offset = int_at(frame, layout->instruction) * layout->index_unit;
    } else {
        offset = (int)(pointer_at(frame, layout->instruction) - (code + layout->bytecode));
        if (offset < int_at(code, layout->first) * INSTRUCTION_SIZE)
            return false;
    }
    const int line = th_python_line(&memory->lines, code, offset);
    *found = (tally_frame){spell(layout, pointer_at(code, layout->file), &memory->names),
                           spell(layout, pointer_at(code, layout->function), &memory->names),
                           line > 0 ? (uint64_t)line : 0};
    return true;
}

uint64_t th_python_frames_read(const th_python_layout *layout, const void *thread,
                               tally_frame *frames, uint64_t capacity) {
    static _Thread_local thread_memory own;
    /* Through a volatile pointer, or the compiler looks the variable up anew for each frame. */
    thread_memory *volatile found = &own;
    thread_memory *memory = found;
    memory->names.used = 0;
    const char *holder = layout->c_frame != NONE ? pointer_at(thread, layout->c_frame) : thread;
    uint64_t count = 0;
    for (const char *frame = pointer_at(holder, layout->top_frame); frame && count < capacity;
         frame = pointer_at(frame, layout->caller))
        count += read_frame(layout, frame, memory, &frames[count]);
    return count;
}
