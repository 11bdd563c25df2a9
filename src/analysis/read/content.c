#include "analysis/read/content.h"

#include "base/size_text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#define MAX_CONTENT_BYTES (64 * TH_GIB)
#define ENOUGH_TO_TELL (4 * TH_MIB)
#define GZIP_MAGIC TH_SLICE("\x1f\x8b")

enum {
    MAX_GZIP_LAYERS = 4,
    /* One layer of gzip cannot expand this much, so only layers made to multiply reach it. */
    MAX_EXPANSION = 1100,
    GZIP_WINDOW_BITS = MAX_WBITS + 16,
    LONGEST_CHARACTER = 8
};

/* The first stage reads the file, and each later one converts the bytes of the one before. */
typedef struct stage {
    th_content bytes;
    bool has_ended;
    uint64_t total;
    const char *charset; /* NULL for gzip */
    iconv_t decoder;
    z_stream inflater;
    bool is_between_members;
} stage;

struct th_input {
    FILE *file;
    uint64_t file_size;
    stage stages[MAX_GZIP_LAYERS + 2];
    stage *top;
};

static uint64_t content_limit(void) {
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return th_min(MAX_CONTENT_BYTES, memory / 2);
}

static void drop(th_content *content, size_t count) {
    content->count -= count;
    if (count)
        memmove(content->items, content->items + count, content->count);
}

static bool read_file(th_input *input, stage *out, th_message *error) {
    out->bytes.count += fread(out->bytes.items + out->bytes.count, 1, TH_MIB, input->file);
    out->has_ended = feof(input->file);
    return !ferror(input->file) || th_refuse(error, "cannot read it: %s", strerror(errno));
}

static bool inflate_some(stage *in, stage *out, th_message *error) {
    z_stream *stream = &out->inflater;
    if (out->is_between_members && !th_slice_starts(th_content_slice(&in->bytes), GZIP_MAGIC))
        return out->has_ended = true;
    stream->next_in = (const Bytef *)in->bytes.items;
    stream->avail_in = (uInt)in->bytes.count;
    stream->next_out = (Bytef *)out->bytes.items + out->bytes.count;
    stream->avail_out = TH_MIB;
    int status = inflate(stream, Z_NO_FLUSH);
    out->bytes.count += TH_MIB - stream->avail_out;
    drop(&in->bytes, in->bytes.count - stream->avail_in);
    out->is_between_members = status == Z_STREAM_END;
    if (status == Z_STREAM_END)
        status = inflateReset(stream);
    if (status == Z_BUF_ERROR)
        return th_refuse(error, "the gzip data is cut off");
    return status == Z_OK || th_refuse(error, "the gzip data is damaged: %s",
                                       stream->msg ? stream->msg : zError(status));
}

static bool decode_some(stage *in, stage *out, th_message *error) {
    th_slice rest = th_content_slice(&in->bytes);
    size_t made = th_decode(out->decoder, &rest, out->bytes.items + out->bytes.count, TH_MIB);
    out->bytes.count += made;
    drop(&in->bytes, in->bytes.count - rest.size);
    out->has_ended = in->has_ended && !rest.size;
    /* A running job's log may end within a UTF-8 character, which harms nothing. UTF-16 or UTF-32
     * that ends so is a table that was cut off. */
    if (in->has_ended && rest.size && !made)
        return (out->has_ended = strcmp(out->charset, "UTF-8") == 0) ||
               th_refuse(error, "the %s text is cut off", out->charset);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each stage. */
static bool fill(th_input *input, stage *out, uint64_t wanted, th_message *error) {
    while (!out->has_ended && out->bytes.count < wanted) {
        th_content *bytes = &out->bytes;
        bytes->items = th_make_room(bytes->items, &bytes->capacity, bytes->count + TH_MIB, 1);
        size_t before = bytes->count;
        if (out == input->stages
                ? !read_file(input, out, error)
                : !fill(input, out - 1, LONGEST_CHARACTER, error) ||
                      !(out->charset ? decode_some : inflate_some)(out - 1, out, error))
            return false;
        out->total += bytes->count - before;
        uint64_t limit = input->stages[0].total * MAX_EXPANSION;
        if (!out->charset && out->total > limit)
            return th_refuse(error, "the gzip data expands beyond the limit of %s", TH_SIZE(limit));
    }
    return true;
}

bool th_input_open(const char *path, th_input **opened, th_message *error) {
    th_input *input = *opened = th_zeroed(1, sizeof *input);
    struct stat facts;
    input->top = input->stages;
    input->file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!input->file)
        return th_refuse(error, "cannot open it: %s", strerror(errno));
    bool has_facts = fstat(fileno(input->file), &facts) == 0;
    if (has_facts && S_ISDIR(facts.st_mode))
        return th_refuse(error, "it is a folder; pass the files in it");
    if (has_facts && S_ISREG(facts.st_mode))
        input->file_size = (uint64_t)facts.st_size;
    while (fill(input, input->top, ENOUGH_TO_TELL, error)) {
        if (!th_slice_starts(th_content_slice(&input->top->bytes), GZIP_MAGIC))
            return true;
        if (input->top == &input->stages[MAX_GZIP_LAYERS])
            return th_refuse(error, "it has more than %d layers of gzip", MAX_GZIP_LAYERS);
        int status = inflateInit2(&(++input->top)->inflater, GZIP_WINDOW_BITS);
        if (status != Z_OK)
            return th_refuse(error, "cannot start zlib: %s", zError(status));
    }
    return false;
}

bool th_input_decode(th_input *input, th_message *error) {
    const struct {
        th_slice mark;
        const char *charset;
    } marks[] = {{TH_SLICE("\xff\xfe\0\0"), "UTF-32LE"}, {TH_SLICE("\0\0\xfe\xff"), "UTF-32BE"},
                 {TH_SLICE("\xff\xfe"), "UTF-16LE"},     {TH_SLICE("\xfe\xff"), "UTF-16BE"},
                 {TH_SLICE("\xef\xbb\xbf"), "UTF-8"},    {TH_SLICE(""), "UTF-8"}},
      *found = marks;
    th_content *bytes = &input->top->bytes;
    while (!th_slice_starts(th_content_slice(bytes), found->mark))
        found++;
    drop(bytes, found->mark.size);
    iconv_t decoder = iconv_open("UTF-8", found->charset);
    if ((intptr_t)decoder == -1)
        return th_refuse(error, "cannot convert %s here: %s", found->charset, strerror(errno));
    *++input->top = (stage){.charset = found->charset, .decoder = decoder};
    return fill(input, input->top, ENOUGH_TO_TELL, error);
}

th_content *th_input_content(th_input *input) {
    return &input->top->bytes;
}

bool th_input_has_ended(const th_input *input) {
    return input->top->has_ended;
}

bool th_input_read_all(th_input *input, th_message *error) {
    uint64_t limit = content_limit();
    if (input->file_size <= limit && !fill(input, input->top, limit + 1, error))
        return false;
    return input->top->has_ended || th_refuse(error, "it exceeds the limit of %s", TH_SIZE(limit));
}

bool th_input_advance(th_input *input, size_t count, th_message *error) {
    drop(&input->top->bytes, count);
    return fill(input, input->top, input->top->bytes.count + TH_MIB, error);
}

void th_input_close(th_input *input) {
    for (stage *each = input->stages; each <= input->top; each++) {
        if (each->charset)
            iconv_close(each->decoder);
        else if (each > input->stages)
            inflateEnd(&each->inflater);
        free(each->bytes.items);
    }
    if (input->file && input->file != stdin)
        (void)fclose(input->file);
    free(input);
}
