#include "analysis/export/pickler.h"

#include "analysis/read/pickle_opcodes.h"

/* Keys of the memo. No address of a word has these bits. */
#define FRAME_KEY (UINT64_C(1) << 62)
#define STACK_KEY (UINT64_C(1) << 63)

static void put(th_pickler *p, enum opcode opcode, uint64_t operand, size_t width) {
    putc_unlocked((int)opcode, p->out);
    for (; width; width--, operand >>= 8)
        putc_unlocked((int)(operand & 0xff), p->out);
}

static bool recall(th_pickler *p, uint64_t key) {
    size_t slot = th_key_map_get(&p->memo, key);
    if (slot <= UINT8_MAX)
        put(p, OP_BINGET, slot, 1);
    else if (slot != TH_NOWHERE)
        put(p, OP_LONG_BINGET, slot, 4);
    return slot != TH_NOWHERE;
}

static void remember(th_pickler *p, uint64_t key) {
    put(p, OP_LONG_BINPUT, p->memo.count, 4);
    th_key_map_set(&p->memo, key, p->memo.count);
}

th_pickler th_pickler_start(FILE *out, const th_trace_names *names) {
    th_pickler p = {.out = out, .names = names};
    put(&p, OP_PROTO, 2, 1);
    return p;
}

void th_pickler_finish(th_pickler *p) {
    put(p, OP_STOP, 0, 0);
    th_key_map_release(&p->memo);
}

void th_pickle_open_dict(th_pickler *p) {
    put(p, OP_EMPTY_DICT, OP_MARK, 1);
}

void th_pickle_close_dict(th_pickler *p) {
    put(p, OP_SETITEMS, 0, 0);
}

void th_pickle_list(th_pickler *p) {
    put(p, OP_EMPTY_LIST, 0, 0);
}

void th_pickle_append(th_pickler *p) {
    put(p, OP_APPEND, 0, 0);
}

void th_pickle_word(th_pickler *p, const char *word) {
    if (recall(p, th_address_of(word)))
        return;
    put(p, OP_BINUNICODE, strlen(word), 4);
    fputs(word, p->out);
    remember(p, th_address_of(word));
}

void th_pickle_text(th_pickler *p, const char *key, const char *word) {
    th_pickle_word(p, key);
    th_pickle_word(p, word);
}

void th_pickle_number(th_pickler *p, const char *key, uint64_t number) {
    th_pickle_word(p, key);
    if (number <= INT32_MAX) {
        put(p, number <= UINT8_MAX ? OP_BININT1 : OP_BININT, number, number <= UINT8_MAX ? 1 : 4);
        return;
    }
    /* It is signed, so the top bit of the last byte has to be clear. */
    size_t width = (size_t)(64 - __builtin_clzll(number)) / 8 + 1;
    putc_unlocked(OP_LONG1, p->out);
    put(p, (enum opcode)width, number, width);
}

void th_pickle_flag(th_pickler *p, const char *key, bool flag) {
    th_pickle_word(p, key);
    put(p, flag ? OP_NEWTRUE : OP_NEWFALSE, 0, 0);
}

void th_pickle_zero_pair(th_pickler *p, const char *key) {
    th_pickle_number(p, key, 0);
    put(p, OP_BININT1, 0, 1);
    put(p, OP_TUPLE2, 0, 0);
}

static void write_frame(th_pickler *p, uint32_t number) {
    if (recall(p, FRAME_KEY | number))
        return;
    th_trace_frame frame = p->names->frames.items[number];
    th_pickle_open_dict(p);
    th_pickle_text(p, "filename", th_names_text(p->names, frame.file));
    th_pickle_number(p, "line", frame.line);
    th_pickle_text(p, "name", th_names_text(p->names, frame.function));
    th_pickle_close_dict(p);
    remember(p, FRAME_KEY | number);
}

void th_pickle_frames(th_pickler *p, uint32_t stack) {
    th_pickle_word(p, "frames");
    if (recall(p, STACK_KEY | stack))
        return;
    put(p, OP_EMPTY_LIST, OP_MARK, 1);
    for (uint32_t at = stack, depth = 0; at && depth < TH_MAX_STACK_DEPTH; depth++) {
        th_stack call = th_names_stack(p->names, at);
        write_frame(p, call.frame);
        at = call.callers;
    }
    put(p, OP_APPENDS, 0, 0);
    remember(p, STACK_KEY | stack);
}
