#include "analysis/read/json_split.h"

/* A quote ends the string only if a separator or white space follows it, so that an unescaped quote
 * in a name spoils no more than that name. */
static size_t end_of_string(th_slice text, size_t at) {
    for (at++; at + 1 < text.size && text.data[at] != '\n'; at++) {
        if (text.data[at] == '"' && strchr(",:]} \t\r\n", text.data[at + 1]))
            break;
        at += text.data[at] == '\\';
    }
    return at;
}

static bool is_separator(char c) {
    return c == ',' || c == ':' || (unsigned char)c <= ' ';
}

bool th_json_take(th_slice *rest, th_slice *item) {
    while (rest->size && is_separator(rest->data[0]))
        *rest = th_slice_after(*rest, 1);
    size_t at = 0;
    for (size_t depth = 0; at < rest->size; at++) {
        char c = rest->data[at];
        bool closes = c == '}' || c == ']';
        if (!depth && (closes || is_separator(c)))
            break;
        if (c == '"')
            at = end_of_string(*rest, at);
        depth = depth + (c == '{' || c == '[') - closes;
    }
    bool is_whole = at < rest->size;
    *item = (th_slice){rest->data, th_min(at, rest->size)};
    *rest = th_slice_after(*rest, item->size);
    return is_whole && at;
}

th_slice th_json_from_key(th_slice document, const char *key) {
    th_message quoted = th_message_of("\"%s\"", key);
    th_slice name, value;
    document = th_slice_trim(document);
    if (!th_slice_has(document, quoted.text) || !th_slice_skip(&document, TH_SLICE("{")))
        return TH_SLICE("");
    while (th_json_take(&document, &name)) {
        if (th_slice_is(name, quoted.text)) {
            document = th_slice_trim(document);
            return th_slice_skip(&document, TH_SLICE(":")) ? th_slice_trim(document) : TH_SLICE("");
        }
        th_json_take(&document, &value);
    }
    return TH_SLICE("");
}
