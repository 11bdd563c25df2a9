#include "analysis/read/pickle.h"

#include "analysis/read/pickle_opcodes.h"
#include "analysis/support/progress.h"

#include <stdlib.h>

enum { HIGHEST_PROTOCOL = 5, INSTRUCTIONS_PER_PROGRESS = 1 << 18 };

/* What follows an opcode: a little-endian number of `width` bytes, then perhaps as many bytes as
 * that number says. */
static const struct operand {
    uint8_t width;
    bool has_payload;
} OPERANDS[256] = {
    [OP_PROTO] = {1, false},
    [OP_FRAME] = {8, false},
    [OP_BININT] = {4, false},
    [OP_BININT1] = {1, false},
    [OP_BININT2] = {2, false},
    [OP_BINFLOAT] = {8, false},
    [OP_BINGET] = {1, false},
    [OP_LONG_BINGET] = {4, false},
    [OP_BINPUT] = {1, false},
    [OP_LONG_BINPUT] = {4, false},
    [OP_LONG1] = {1, true},
    [OP_LONG4] = {4, true},
    [OP_SHORT_BINUNICODE] = {1, true},
    [OP_BINUNICODE] = {4, true},
    [OP_BINUNICODE8] = {8, true},
    [OP_SHORT_BINSTRING] = {1, true},
    [OP_BINSTRING] = {4, true},
    [OP_SHORT_BINBYTES] = {1, true},
    [OP_BINBYTES] = {4, true},
    [OP_BINBYTES8] = {8, true},
    [OP_BYTEARRAY8] = {8, true},
};

typedef struct instruction {
    uint8_t opcode;
    uint64_t number;
    th_slice payload;
} instruction;

typedef struct parser {
    th_slice content;
    th_slice rest;
    size_t offset; /* of the current instruction */
    th_values *values;
    th_message *error;
    TH_ARRAY(th_value) stack;
    TH_ARRAY(size_t) marks; /* heights of the stack */
    TH_ARRAY(th_value) memo;
} parser;

static bool damaged(parser *p, const char *cause) {
    return th_refuse(p->error, "the pickle is damaged at byte %zu: %s", p->offset, cause);
}

TH_INLINE bool take(parser *p, uint64_t count, th_slice *bytes) {
    *bytes = (th_slice){p->rest.data, th_min(count, p->rest.size)};
    p->rest = th_slice_after(p->rest, bytes->size);
    return bytes->size == count ||
           th_refuse(p->error, "the pickle is cut off: it ends unfinished after %zu byte%s",
                     p->content.size, th_plural(p->content.size));
}

static bool fetch(parser *p, instruction *next) {
    th_slice bytes;
    p->offset = p->content.size - p->rest.size;
    if (!take(p, 1, &bytes))
        return false;
    next->opcode = (uint8_t)th_little_endian(bytes);
    struct operand operand = OPERANDS[next->opcode];
    if (!take(p, operand.width, &bytes))
        return false;
    next->number = th_little_endian(bytes);
    return take(p, operand.has_payload ? next->number : 0, &next->payload);
}

/* Two's complement, of any length. */
static th_value long_value(th_slice bytes) {
    bool negative = bytes.size && (bytes.data[bytes.size - 1] & 0x80);
    uint64_t number = th_little_endian(bytes);
    if (negative && bytes.size < sizeof number)
        number |= UINT64_MAX << (8 * bytes.size);
    for (size_t i = sizeof number; i < bytes.size; i++)
        if (negative || bytes.data[i])
            return (th_value){.kind = TH_VALUE_OTHER};
    return (th_value){.kind = negative ? TH_VALUE_NEGATIVE : TH_VALUE_NATURAL, .number = number};
}

static th_value float_value(uint64_t swapped_bits) {
    uint64_t bits = __builtin_bswap64(swapped_bits);
    double number;
    memcpy(&number, &bits, sizeof number);
    return th_value_of_double(number);
}

TH_INLINE bool push(parser *p, th_value value) {
    TH_APPEND(p->stack, value);
    return true;
}

/* Checks that `count` values lie above the latest mark. */
static bool has_values(parser *p, size_t count) {
    size_t floor = p->marks.count ? p->marks.items[p->marks.count - 1] : 0;
    return p->stack.count - floor >= count || damaged(p, "an opcode lacks its values");
}

static th_value peek(const parser *p, size_t depth) {
    return p->stack.items[p->stack.count - 1 - depth];
}

static bool pop_mark(parser *p, size_t *values_above) {
    if (!p->marks.count)
        return damaged(p, "an opcode lacks its mark");
    *values_above = p->stack.count - p->marks.items[--p->marks.count];
    return true;
}

static bool drop(parser *p, size_t count) {
    if (!has_values(p, count))
        return false;
    p->stack.count -= count;
    return true;
}

static bool move_into(parser *p, th_value container, size_t count) {
    if (container.kind == TH_VALUE_DICT && count % 2)
        return damaged(p, "a key lacks its value");
    if (!drop(p, count))
        return false;
    return th_value_extend(p->values, container, p->stack.items + p->stack.count, count) ||
           damaged(p, "a container exceeds the limit of 2^31 items");
}

/* Replaces the top values by a new container of them. */
static bool collect(parser *p, th_value_kind kind, size_t count) {
    th_value container = th_value_new_container(p->values, kind);
    return move_into(p, container, count) && push(p, container);
}

/* Moves the top values into the container beneath them. */
static bool extend(parser *p, th_value_kind kind, size_t count) {
    if (!has_values(p, count + 1))
        return false;
    if (peek(p, count).kind != kind)
        return damaged(p, "items are added to the wrong kind of value");
    return move_into(p, peek(p, count), count);
}

static bool remember(parser *p, uint64_t slot) {
    if (!has_values(p, 1))
        return false;
    /* Writers number slots in order, so a few bytes cannot ask for a vast memo. */
    if (slot > p->offset)
        return damaged(p, "a memo slot is out of range");
    while (p->memo.count <= slot)
        TH_APPEND(p->memo, (th_value){.kind = TH_VALUE_OTHER});
    p->memo.items[slot] = peek(p, 0);
    return true;
}

static bool refuse_global(parser *p, th_slice module, th_slice name) {
    return th_refuse(p->error,
                     "the pickle asks for the global %s.%s and is refused: a memory snapshot holds "
                     "only plain data, and nothing in a file is ever executed",
                     TH_EXCERPT(module), TH_EXCERPT(name));
}

static bool execute(parser *p, instruction in) {
    size_t count = 0;
    switch (in.opcode) {
    case OP_PROTO:
        return in.number <= HIGHEST_PROTOCOL ||
               th_refuse(p->error, "pickle protocol %d is not supported, only 2 to %d",
                         (int)in.number, HIGHEST_PROTOCOL);
    case OP_FRAME:
        return true;
    case OP_MARK:
        TH_APPEND(p->marks, p->stack.count);
        return true;
    case OP_POP:
        return drop(p, 1);
    case OP_POP_MARK:
        return pop_mark(p, &count) && drop(p, count);
    case OP_DUP:
        return has_values(p, 1) && push(p, peek(p, 0));

    case OP_NONE:
        return push(p, (th_value){.kind = TH_VALUE_NONE});
    case OP_BININT:
        return push(p, th_value_of_integer((int32_t)in.number));
    case OP_BININT1:
    case OP_BININT2:
        return push(p, th_value_of_integer((int64_t)in.number));
    case OP_LONG1:
    case OP_LONG4:
        return push(p, long_value(in.payload));
    case OP_BINFLOAT:
        return push(p, float_value(in.number));
    case OP_SHORT_BINUNICODE:
    case OP_BINUNICODE:
    case OP_BINUNICODE8:
    case OP_SHORT_BINSTRING:
    case OP_BINSTRING:
        return push(p, th_value_of_text(in.payload));
    case OP_NEWTRUE:
        return push(p, (th_value){.kind = TH_VALUE_TRUE});
    case OP_NEWFALSE:
    case OP_SHORT_BINBYTES:
    case OP_BINBYTES:
    case OP_BINBYTES8:
    case OP_BYTEARRAY8:
        return push(p, (th_value){.kind = TH_VALUE_OTHER});

    case OP_EMPTY_LIST:
    case OP_EMPTY_TUPLE:
    case OP_EMPTY_SET:
        return collect(p, TH_VALUE_LIST, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return collect(p, TH_VALUE_LIST, (size_t)in.opcode - OP_TUPLE1 + 1);
    case OP_LIST:
    case OP_TUPLE:
    case OP_FROZENSET:
        return pop_mark(p, &count) && collect(p, TH_VALUE_LIST, count);
    case OP_APPEND:
        return extend(p, TH_VALUE_LIST, 1);
    case OP_APPENDS:
    case OP_ADDITEMS:
        return pop_mark(p, &count) && extend(p, TH_VALUE_LIST, count);
    case OP_EMPTY_DICT:
        return collect(p, TH_VALUE_DICT, 0);
    case OP_DICT:
        return pop_mark(p, &count) && collect(p, TH_VALUE_DICT, count);
    case OP_SETITEM:
        return extend(p, TH_VALUE_DICT, 2);
    case OP_SETITEMS:
        return pop_mark(p, &count) && extend(p, TH_VALUE_DICT, count);

    case OP_MEMOIZE:
        return remember(p, p->memo.count);
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return remember(p, in.number);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return in.number < p->memo.count ? push(p, p->memo.items[in.number])
                                         : damaged(p, "a memo slot is read before it is set");

    case OP_GLOBAL:
    case OP_INST: {
        th_slice module = th_slice_take_line(&p->rest);
        return refuse_global(p, module, th_slice_take_line(&p->rest));
    }
    case OP_STACK_GLOBAL:
        return has_values(p, 2) &&
               refuse_global(p, th_value_text(peek(p, 1)), th_value_text(peek(p, 0)));
    case OP_EXT1:
    case OP_EXT2:
    case OP_EXT4:
    case OP_REDUCE:
    case OP_BUILD:
    case OP_OBJ:
    case OP_NEWOBJ:
    case OP_NEWOBJ_EX:
    case OP_PERSID:
    case OP_BINPERSID:
        return th_refuse(p->error,
                         "the pickle asks for a global or a call at byte %zu and is refused: a "
                         "memory snapshot holds only plain data",
                         p->offset);
    default:
        return th_refuse(p->error, "the pickle is damaged at byte %zu: unexpected opcode 0x%02x",
                         p->offset, in.opcode);
    }
}

/* Most of a snapshot is runs of references to keys and frames, so these skip the general path. */
static void push_references(parser *p) {
    const char *next = p->rest.data, *end = next + p->rest.size;
    while (end - next > 4 && (*next == OP_BINGET || *next == OP_LONG_BINGET)) {
        const uint8_t *operand = (const uint8_t *)next + 1;
        size_t slot = operand[0];
        if (*next == OP_LONG_BINGET)
            slot |= (size_t)operand[1] << 8 | (size_t)operand[2] << 16 | (size_t)operand[3] << 24;
        if (slot >= p->memo.count)
            break;
        push(p, p->memo.items[slot]);
        next += *next == OP_BINGET ? 2 : 5;
    }
    p->rest = (th_slice){next, (size_t)(end - next)};
}

static bool run(parser *p) {
    size_t executed = 0;
    for (instruction next; fetch(p, &next); push_references(p)) {
        if (next.opcode == OP_STOP)
            return has_values(p, 1);
        if (!execute(p, next))
            break;
        if (++executed % INSTRUCTIONS_PER_PROGRESS == 0)
            th_progress_show("Reading", p->offset, p->content.size);
    }
    return false;
}

bool th_is_pickle(th_slice content) {
    return content.size && (uint8_t)content.data[0] == OP_PROTO;
}

bool th_parse_pickle(th_slice content, th_values *values, th_value *root, th_message *error) {
    parser p = {.content = content, .rest = content, .values = values, .error = error};
    p.stack.items = th_make_room(NULL, &p.stack.capacity, 1, sizeof *p.stack.items);
    bool parsed = run(&p);
    th_progress_clear();
    if (parsed)
        *root = peek(&p, 0);
    free(p.stack.items);
    free(p.marks.items);
    free(p.memo.items);
    return parsed;
}
