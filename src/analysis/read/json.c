#include "analysis/read/json.h"

static th_value copy_text(th_values *values, const char *text, size_t size) {
    char *copy = th_bump_take(&values->bump, size);
    memcpy(copy, text, size);
    return th_value_of_text((th_slice){copy, size});
}

/* Empties each array once it is copied, so that both trees are never whole at once. */
/* NOLINTNEXTLINE(misc-no-recursion): Jansson bounds the depth. */
static th_value convert(th_values *values, json_t *json) {
    th_value value = {.kind = TH_VALUE_OTHER};
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        value = th_value_new_container(values, TH_VALUE_DICT);
        for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
            const char *key = json_object_iter_key(at);
            th_value pair[] = {copy_text(values, key, strlen(key)),
                               convert(values, json_object_iter_value(at))};
            th_value_extend(values, value, pair, TH_COUNT(pair));
        }
        return value;
    case JSON_ARRAY:
        value = th_value_new_container(values, TH_VALUE_LIST);
        for (size_t i = 0; i < json_array_size(json); i++) {
            th_value item = convert(values, json_array_get(json, i));
            th_value_extend(values, value, &item, 1);
        }
        json_array_clear(json);
        return value;
    case JSON_STRING:
        return copy_text(values, json_string_value(json), json_string_length(json));
    case JSON_INTEGER:
        return th_value_of_integer(json_integer_value(json));
    case JSON_REAL:
        return th_value_of_double(json_real_value(json));
    case JSON_TRUE:
        return (th_value){.kind = TH_VALUE_TRUE};
    case JSON_NULL:
        return (th_value){.kind = TH_VALUE_NONE};
    default:
        return value;
    }
}

/* Logs start with brackets too, as in "[rank0]:" and "{'loss': 2}", so the next mark decides. */
bool th_is_json(th_slice content) {
    content = th_slice_trim(content);
    const char *next = th_slice_skip(&content, TH_SLICE("{"))   ? "\"}"
                       : th_slice_skip(&content, TH_SLICE("[")) ? "{[]"
                                                                : NULL;
    content = th_slice_trim(content);
    return next && (!content.size || (content.data[0] && strchr(next, content.data[0])));
}

/* Jansson reports a lack of memory as a syntax error, so it gets an allocator that never fails. */
static void *allocate(size_t size) {
    return th_resize(NULL, size, 1);
}

json_t *th_load_json(th_slice text) {
    json_set_alloc_funcs(allocate, free);
    return json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL);
}

/* Lets Jansson pull the text, which shows afterwards whether it stopped at the very end. */
typedef struct feed {
    th_slice rest;
    bool ran_dry;
} feed;

static size_t feed_parser(void *buffer, size_t room, void *context) {
    feed *source = context;
    size_t count = th_min(room, source->rest.size);
    memcpy(buffer, source->rest.data, count);
    source->rest = th_slice_after(source->rest, count);
    source->ran_dry = count == 0;
    return count;
}

bool th_parse_json(th_slice content, th_values *values, th_value *root, th_message *error) {
    json_error_t fault;
    feed source = {.rest = content};
    json_set_alloc_funcs(allocate, free);
    json_t *document = json_load_callback(feed_parser, &source, JSON_ALLOW_NUL, &fault);
    if (!document && source.ran_dry)
        return th_refuse(error, "the JSON is cut off: it ends unfinished on line %d", fault.line);
    if (!document) {
        th_slice cause = {fault.text, strlen(fault.text)};
        return th_refuse(error, "invalid JSON on line %d, column %d: %s", fault.line, fault.column,
                         TH_EXCERPT(cause));
    }
    *root = convert(values, document);
    json_decref(document);
    return true;
}
