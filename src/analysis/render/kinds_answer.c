#include "analysis/render/kinds_answer.h"

#include <inttypes.h>

enum { NOTABLE_SHARE = 10 };

static const char NO_MODULE[] = "(no module)";

static json_t *row_json(const char *key, const char *name, uint64_t bytes, uint64_t blocks) {
    return json_pack("{ss sI sI}", key, name, "bytes", (json_int_t)bytes, "blocks",
                     (json_int_t)blocks);
}

static json_t *kinds_json(const th_moment *moment) {
    uint64_t bytes[TH_KIND_COUNT] = {0}, blocks[TH_KIND_COUNT] = {0};
    for (size_t i = 0; i < moment->blocks.count; i++) {
        const th_trace_block *block = &moment->blocks.items[i].block;
        bytes[th_kind_of(block)] += block->size;
        blocks[th_kind_of(block)]++;
    }
    json_t *rows = json_array();
    for (th_memory_kind kind = TH_KIND_WEIGHTS; kind < TH_KIND_COUNT; kind++)
        json_array_append_new(rows,
                              row_json("kind", th_kind_name(kind), bytes[kind], blocks[kind]));
    return rows;
}

static json_t *modules_json(const th_moment *moment, th_sites *sites) {
    json_t *rows = json_array();
    th_holdings modules = th_group_blocks(moment, sites, TH_BY_MODULE);
    for (size_t i = 0; i < modules.count; i++) {
        const th_holding *module = &modules.items[i];
        const char *name = th_names_text(&sites->trace->names, (uint32_t)module->key);
        if (module->key || modules.count > 1)
            json_array_append_new(rows, row_json("module", module->key ? name : NO_MODULE,
                                                 module->bytes, module->blocks));
    }
    free(modules.items);
    return rows;
}

static json_t *private_pools_json(const th_moment *moment) {
    th_key_map pools = {0};
    uint64_t live = 0, committed = 0;
    for (size_t i = 0; i < moment->blocks.count; i++) {
        const th_held_block *held = &moment->blocks.items[i];
        if (held->block.private_pool && held->state == TH_BLOCK_LIVE) {
            th_key_map_set(&pools, held->block.private_pool, 0);
            live += held->block.size;
        }
    }
    for (size_t i = 0; i < moment->ranges.count; i++) {
        const th_range *range = &moment->ranges.items[i];
        if (range->private_pool) {
            th_key_map_set(&pools, range->private_pool, 0);
            committed += range->size;
        }
    }
    json_t *json = pools.count
                       ? json_pack("{sI sI so}", "count", (json_int_t)pools.count, "live_bytes",
                                   (json_int_t)live, "committed_bytes",
                                   th_json_quantity(committed ? (int64_t)committed : TALLY_UNSET))
                       : json_null();
    th_key_map_release(&pools);
    return json;
}

void th_put_kinds(json_t *json, th_report *report, const th_moment *moment) {
    json_object_set_new(json, "kinds", kinds_json(moment));
    json_object_set_new(json, "kinds_inferred", json_boolean(report->kinds != TH_KINDS_STATED));
    json_object_set_new(json, "modules", modules_json(moment, &report->sites));
    json_object_set_new(json, "private_pools", private_pools_json(moment));
}

json_t *th_pinned_json(const th_trace *trace) {
    const th_pinned_memory *pinned = &trace->pinned;
    if (!pinned->device_name)
        return json_null();
    json_t *json = json_pack("{ss}", "device", th_names_text(&trace->names, pinned->device_name));
    th_put_count(json, "start_bytes", pinned->start_bytes);
    th_put_count(json, "peak_bytes", pinned->peak_bytes);
    th_put_count(json, "end_bytes", pinned->end_bytes);
    return json;
}

typedef struct ranked_row {
    json_t *json;
    size_t place;
} ranked_row;

static int most_bytes_first(const void *left, const void *right) {
    const ranked_row *a = left, *b = right;
    int order = TH_COMPARE(th_get_number(b->json, "bytes"), th_get_number(a->json, "bytes"));
    return order ? order : TH_COMPARE(a->place, b->place);
}

/* A new array of the rows that hold anything, the largest first. */
static json_t *ranked(const json_t *rows) {
    TH_ARRAY(ranked_row) held = {0};
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (th_get_number(json_array_get(rows, i), "bytes"))
            TH_APPEND(held, ((ranked_row){json_array_get(rows, i), i}));
    th_sort(held.items, held.count, sizeof(ranked_row), most_bytes_first);
    json_t *sorted = json_array();
    for (size_t i = 0; i < held.count; i++)
        json_array_append(sorted, held.items[i].json);
    free(held.items);
    return sorted;
}

/* "layers.12.mlp" becomes "layers.*.mlp". */
static th_message without_indexes(const char *name) {
    th_message folded = {""};
    size_t length = 0;
    for (const char *at = name; *at && length + 1 < sizeof folded.text;) {
        size_t digits = at > name && at[-1] == '.' ? strspn(at, "0123456789") : 0;
        bool is_index = digits && (at[digits] == '.' || !at[digits]);
        folded.text[length++] = (char)(is_index ? '*' : *at);
        at += is_index ? digits : 1;
    }
    th_message whole;
    th_copy_as_utf8((th_slice){folded.text, length}, whole.text, sizeof whole.text);
    return whole;
}

/* Sums the modules that differ only in an index, since each of forty layers holds little. Returns a
 * new array. */
static json_t *folded_modules(const json_t *moment) {
    const json_t *modules = json_object_get(moment, "modules");
    json_t *by_name = json_object(), *rows = json_array();
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        th_message name = without_indexes(th_get_text(module, "module"));
        json_t *row = json_object_get(by_name, name.text);
        if (!row) {
            json_array_append_new(rows, row = json_deep_copy(module));
            json_object_set(by_name, name.text, row);
            continue;
        }
        json_object_set_new(row, "module", json_string(name.text));
        for (const char *const *key = (const char *const[]){"bytes", "blocks", NULL}; *key; key++)
            th_put_count(row, *key,
                         (uint64_t)(th_get_number(row, *key) + th_get_number(module, *key)));
    }
    json_t *sorted = ranked(rows);
    json_decref(rows);
    json_decref(by_name);
    return sorted;
}

static bool is_inferred(const json_t *moment) {
    return th_get_flag(moment, "kinds_inferred");
}

static int64_t bytes_of_kind(const json_t *moment, th_memory_kind kind) {
    return th_get_number(json_array_get(json_object_get(moment, "kinds"), kind - TH_KIND_WEIGHTS),
                         "bytes");
}

bool th_knows_kinds(const json_t *moment) {
    int64_t all = th_get_number(moment, "requested_bytes");
    return all - bytes_of_kind(moment, TH_KIND_OTHER) > all / 200;
}

static th_message largest_module(const json_t *moment) {
    json_t *modules = is_inferred(moment) ? NULL : folded_modules(moment);
    const json_t *top = json_array_get(modules, 0);
    if (strcmp(th_get_text(top, "module"), NO_MODULE) == 0)
        top = json_array_get(modules, 1);
    th_message said = {""};
    if (top)
        said = th_message_of(" The module that holds the most is %.150s, with %s.",
                             th_get_text(top, "module"), TH_SIZE_AT(top, "bytes"));
    json_decref(modules);
    return said;
}

void th_say_kinds(json_t *lines, const char *when, const json_t *moment) {
    json_t *kinds = ranked(json_object_get(moment, "kinds"));
    size_t count = th_knows_kinds(moment) ? json_array_size(kinds) : 0;
    th_message list = {""};
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(kinds, i);
        double share =
            th_percent(th_get_number(row, "bytes"), th_get_number(moment, "requested_bytes"));
        if (share >= 0.5)
            list = th_message_of("%s%s%s %s (%.0f%%)", list.text, i ? ", " : "",
                                 th_get_text(row, "kind"), TH_SIZE_AT(row, "bytes"), share);
    }
    if (count)
        TH_SAY(lines, "%s%s: %s.%s", when,
               is_inferred(moment) ? ", as inferred from frames and lifetimes" : "", list.text,
               largest_module(moment).text);
    if (count && is_inferred(moment) &&
        bytes_of_kind(moment, TH_KIND_OTHER) >
            th_get_number(moment, "requested_bytes") / NOTABLE_SHARE)
        TH_SAY(lines, "Other is what the file does not explain, and may include any of the kinds.");
    json_decref(kinds);
}

void th_say_private_pools(json_t *lines, const char *when, const json_t *moment) {
    const json_t *pools = json_object_get(moment, "private_pools");
    int64_t count = th_get_number(pools, "count");
    th_message held = th_message_of("%s of live blocks", TH_SIZE_AT(pools, "live_bytes"));
    if (th_get_number(pools, "committed_bytes"))
        held = th_message_of("%s from the driver, of which %s is live",
                             TH_SIZE_AT(pools, "committed_bytes"), TH_SIZE_AT(pools, "live_bytes"));
    if (count)
        TH_SAY(lines,
               "%s, %" PRId64 " private pool%s (of CUDA graphs or MemPools) hold%s %s. What is "
               "idle there serves no other request.",
               when, count, th_plural((uint64_t)count), count == 1 ? "s" : "", held.text);
}

void th_say_pinned(json_t *lines, const json_t *pinned) {
    if (th_get_number(pinned, "peak_bytes"))
        TH_SAY(lines,
               "Apart from the device, pinned host memory goes from %s to %s, with a peak of %s; "
               "--device %.100s reports on it.",
               TH_SIZE_AT(pinned, "start_bytes"), TH_SIZE_AT(pinned, "end_bytes"),
               TH_SIZE_AT(pinned, "peak_bytes"), th_get_text(pinned, "device"));
}

void th_write_kinds(FILE *out, const char *title, const json_t *moment, size_t rows) {
    json_t *kinds = ranked(json_object_get(moment, "kinds")), *modules = folded_modules(moment);
    th_message heading = th_message_of("%s%s", title, is_inferred(moment) ? " (inferred)" : "");
    if (th_knows_kinds(moment))
        th_write_holders(out, heading.text, kinds, "kind", TH_KIND_COUNT);
    th_write_holders(out, heading.text, modules, "module", rows);
    json_decref(kinds);
    json_decref(modules);
}
