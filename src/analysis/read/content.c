#include "analysis/read/content.h"

#include "base/size_text.h"

#include <errno.h>
#include <iconv.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#define MAX_CONTENT_BYTES (64 * TH_GIB)
#define ENOUGH_TO_TELL (4 * TH_MIB)
#define UTF8_MARK TH_SLICE("\xef\xbb\xbf")
#define GZIP_MAGIC TH_SLICE("\x1f\x8b")

enum {
    MAX_GZIP_LAYERS = 4,
    /* One layer of gzip cannot expand this much, so only layers made to multiply reach it. */
    MAX_EXPANSION = 1100,
    GZIP_WINDOW_BITS = MAX_WBITS + 16
};

static uint64_t content_limit(void) {
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return th_min(MAX_CONTENT_BYTES, memory / 2);
}

static void make_room(th_content *content, size_t bytes) {
    content->items = th_make_room(content->items, &content->capacity, content->count + bytes, 1);
}

static void replace(th_content *content, th_content by) {
    free(content->items);
    *content = by;
}

/* NULL for single bytes. Without a mark, UTF-16 shows in the zero halves of ASCII characters. */
static const char *wide_encoding(th_slice text) {
    if (th_slice_starts(text, TH_SLICE("\xff\xfe\0\0")))
        return "UTF-32LE";
    if (th_slice_starts(text, TH_SLICE("\xff\xfe")))
        return "UTF-16LE";
    if (th_slice_starts(text, TH_SLICE("\xfe\xff")))
        return "UTF-16BE";
    const char *c = text.data;
    if (text.size >= 4 && c[0] && !c[1] && c[2] && !c[3])
        return "UTF-16LE";
    if (text.size >= 4 && !c[0] && c[1] && !c[2] && c[3])
        return "UTF-16BE";
    return NULL;
}

/* Looks once, when the content has grown from `before` to enough. A checkpoint or a log that is
 * passed by mistake may be larger than the machine's memory. */
static bool turns_out_unwanted(const th_content *content, size_t before, th_content_test *wanted) {
    if (before >= ENOUGH_TO_TELL || content->count < ENOUGH_TO_TELL)
        return false;
    th_slice start = th_content_slice(content), text = th_slice_trim(start);
    bool is_wrapped = th_slice_starts(start, GZIP_MAGIC) || th_slice_starts(start, UTF8_MARK) ||
                      wide_encoding(start) || !text.size || th_slice_starts(text, TH_SLICE("<"));
    return !is_wrapped && !wanted(start);
}

static bool read_all(FILE *file, th_content_test *wanted, th_content *content, th_message *error) {
    uint64_t limit = content_limit();
    struct stat facts;
    uint64_t size =
        fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) ? (uint64_t)facts.st_size : 0;
    do {
        make_room(content, TH_MIB);
        size_t before = content->count;
        content->count += fread(content->items + content->count, 1, TH_MIB, file);
        if (ferror(file))
            return th_refuse(error, "cannot read it: %s", strerror(errno));
        if (turns_out_unwanted(content, before, wanted))
            return true;
        if (content->count > limit || (size > limit && content->count >= ENOUGH_TO_TELL))
            return th_refuse(error, "it exceeds the limit of %s", TH_SIZE(limit));
    } while (!feof(file));
    return true;
}

static bool read_path(const char *path, th_content_test *wanted, th_content *content,
                      th_message *error) {
    if (strcmp(path, "-") == 0)
        return read_all(stdin, wanted, content, error);
    FILE *file = fopen(path, "rb");
    if (!file)
        return th_refuse(error, "cannot open it: %s", strerror(errno));
    bool done = read_all(file, wanted, content, error);
    (void)fclose(file);
    return done;
}

static bool inflate_members(z_stream *stream, th_slice packed, uint64_t limit,
                            th_content_test *wanted, th_content *plain, th_message *error) {
    for (;;) {
        make_room(plain, TH_MIB);
        stream->next_out = (Bytef *)plain->items + plain->count;
        stream->avail_out = TH_MIB;
        stream->next_in = (const Bytef *)packed.data;
        stream->avail_in = (uInt)th_min(packed.size, UINT_MAX);
        int status = inflate(stream, Z_NO_FLUSH);
        size_t before = plain->count;
        plain->count += TH_MIB - stream->avail_out;
        packed = th_slice_after(packed, (size_t)((const char *)stream->next_in - packed.data));
        if (plain->count > limit)
            return th_refuse(error, "the gzip data expands beyond the limit of %s", TH_SIZE(limit));
        if (turns_out_unwanted(plain, before, wanted))
            return true;
        if (status == Z_STREAM_END && !th_slice_starts(packed, GZIP_MAGIC))
            return true;
        if (status == Z_STREAM_END)
            status = inflateReset(stream);
        if (status == Z_BUF_ERROR)
            return th_refuse(error, "the gzip data is cut off");
        if (status != Z_OK)
            return th_refuse(error, "the gzip data is damaged: %s",
                             stream->msg ? stream->msg : zError(status));
    }
}

static bool gunzip(th_content_test *wanted, th_content *content, th_message *error) {
    uint64_t limit = th_min(content_limit(), content->count * MAX_EXPANSION);
    for (int layers = 0; th_slice_starts(th_content_slice(content), GZIP_MAGIC); layers++) {
        if (layers == MAX_GZIP_LAYERS)
            return th_refuse(error, "it has more than %d layers of gzip", MAX_GZIP_LAYERS);
        z_stream stream = {0};
        int status = inflateInit2(&stream, GZIP_WINDOW_BITS);
        if (status != Z_OK)
            return th_refuse(error, "cannot start zlib: %s", zError(status));
        th_content plain = {0};
        bool inflated =
            inflate_members(&stream, th_content_slice(content), limit, wanted, &plain, error);
        inflateEnd(&stream);
        replace(content, plain);
        if (!inflated)
            return false;
    }
    return true;
}

static bool convert_to_utf8(th_content *content, const char *encoding, th_message *error) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return th_refuse(error, "cannot convert %s here: save the file as UTF-8", encoding);
    th_content narrow = {0};
    make_room(&narrow, content->count * 2);
    char *in = content->items, *out = narrow.items;
    size_t unread = content->count, room = narrow.capacity;
    int failure = iconv(converter, &in, &unread, &out, &room) == (size_t)-1 ? errno : 0;
    iconv_close(converter);
    narrow.count = narrow.capacity - room;
    size_t offset = content->count - unread;
    replace(content, narrow);
    return !failure || th_refuse(error, "the %s text is %s at byte %zu", encoding,
                                 failure == EINVAL ? "cut off" : "damaged", offset);
}

static bool decode_text(th_content *content, th_message *error) {
    const char *encoding = wide_encoding(th_content_slice(content));
    if (encoding && !convert_to_utf8(content, encoding, error))
        return false;
    th_slice text = th_content_slice(content);
    if (th_slice_skip(&text, UTF8_MARK)) {
        memmove(content->items, text.data, text.size);
        content->count = text.size;
    }
    return true;
}

/* The page holds [{"name": "snapshot.pickle", "base64": "..."}]. Steps to the encoded text. */
static bool find_embedded(th_slice *page) {
    const th_slice key = TH_SLICE("\"base64\":");
    const char *found = memmem(page->data, page->size, key.data, key.size);
    if (!found)
        return false;
    *page = th_slice_trim(th_slice_after(*page, (size_t)(found - page->data) + key.size));
    return th_slice_skip(page, TH_SLICE("\""));
}

/* Decodes in place, since the output stays behind the input. */
static bool unwrap_page(th_content *content, th_message *error) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    th_slice page = th_slice_trim(th_content_slice(content));
    if (!th_slice_starts(page, TH_SLICE("<")) || !find_embedded(&page))
        return true;
    content->count = 0;
    unsigned bits = 0, bit_count = 0;
    for (size_t i = 0; i < page.size; i++) {
        if (page.data[i] == '"' || page.data[i] == '=')
            return true;
        const char *digit = memchr(digits, page.data[i], sizeof digits - 1);
        if (!digit)
            return th_refuse(error, "the snapshot in the HTML page is damaged: it is not base64");
        bits = bits << 6 | (unsigned)(digit - digits);
        bit_count += 6;
        if (bit_count >= CHAR_BIT) {
            bit_count -= CHAR_BIT;
            content->items[content->count++] = (char)(bits >> bit_count);
        }
    }
    return th_refuse(error, "the HTML page is cut off in the middle of its snapshot");
}

bool th_load_content(const char *path, th_content_test *wanted, th_content *content,
                     th_message *error) {
    *content = (th_content){0};
    return read_path(path, wanted, content, error) && gunzip(wanted, content, error) &&
           decode_text(content, error) && unwrap_page(content, error);
}
