#include "cli/process_list.h"

#include "cli/output.h"
#include "ledger/board_sums.h"

#include <tallyheap/totals.h>

#include <string.h>

/* How many bytes at the start of `text` must be escaped. */
typedef size_t (*escape_rule)(const unsigned char *text);

static size_t beyond_ascii(const unsigned char *text) {
    return text[0] >= 0x80;
}

/* In valid UTF-8: C0, DEL, C1, and the characters that break a line or turn its direction. */
static size_t controls(const unsigned char *text) {
    if (text[0] == 0xc2)
        return text[1] < 0xa0 ? 2 : 0;
    if (text[0] == 0xe2 && ((text[1] == 0x80 && text[2] >= 0xa8 && text[2] <= 0xae) ||
                            (text[1] == 0x81 && text[2] >= 0xa6 && text[2] <= 0xa9)))
        return 3;
    return text[0] < 0x20 || text[0] == 0x7f;
}

static th_plain_text escape(const char *text, escape_rule rule) {
    th_plain_text result = {""};
    char *out = result.text;
    const char *last = result.text + sizeof result.text - sizeof "\\xNN";
    size_t to_escape = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at && out <= last; at++) {
        to_escape = to_escape > 1 ? to_escape - 1 : rule(at);
        out += sprintf(out, to_escape ? "\\x%02x" : "%c", *at);
    }
    return result;
}

th_plain_text th_plain_text_at(const json_t *object, const char *key) {
    return escape(json_string_value(json_object_get(object, key)), controls);
}

/* JSON holds only UTF-8, and a name may be any bytes. */
static json_t *name_json(const char *name) {
    json_t *text = json_string(name);
    return text ? text : json_string(escape(name, beyond_ascii).text);
}

typedef struct listing {
    json_t *processes, *devices;
    int64_t total_footprint;
    bool has_failed;
} listing;

/* Puts `item` in order of `key`, a number or a text. Takes the reference, as Jansson does. */
static bool insert_sorted(json_t *array, json_t *item, const char *key) {
    size_t at = json_array_size(array);
    for (; item && at > 0; at--) {
        const json_t *before = json_array_get(array, at - 1);
        if (json_is_string(json_object_get(item, key))
                ? strcmp(TH_PLAIN(before, key), TH_PLAIN(item, key)) <= 0
                : th_get_number(before, key) <= th_get_number(item, key))
            break;
    }
    return json_array_insert_new(array, at, item) == 0;
}

static void add_to(json_t *object, const char *key, int64_t amount) {
    json_integer_set(json_object_get(object, key),
                     th_add_bytes(th_get_number(object, key), amount));
}

static bool add_totals(json_t *object, const tally_totals *totals) {
    add_to(object, "committed_bytes", totals->committed_bytes);
    add_to(object, "footprint_bytes", totals->footprint_bytes);
    if (totals->live_bytes == TALLY_UNSET)
        return json_object_set_new(object, "live_bytes", json_null()) == 0;
    if (th_has_number(object, "live_bytes"))
        add_to(object, "live_bytes", totals->live_bytes);
    return true;
}

static json_t *device_sum(listing *self, json_t *identity) {
    size_t index;
    json_t *sum;
    json_array_foreach(self->devices, index, sum) {
        if (json_equal(json_object_get(sum, "identity"), identity))
            return sum;
    }
    sum = json_pack("{sO si si si}", "identity", identity, "live_bytes", 0, "committed_bytes", 0,
                    "footprint_bytes", 0);
    return insert_sorted(self->devices, sum, "identity") ? sum : NULL;
}

static json_t *device_json(const tally_totals *totals) {
    static const char *const kinds[] = {[TALLY_TERM_POOLS] = "pools",
                                        [TALLY_TERM_WORKSPACES] = "workspaces",
                                        [TALLY_TERM_ARENA] = "arena",
                                        [TALLY_TERM_EXTERNAL] = "external"};
    json_t *terms = json_array();
    for (int64_t i = 0; i < totals->term_count; i++) {
        const tally_term *term = &totals->terms[i];
        if (json_array_append_new(terms,
                                  json_pack("{so ss sI}", "name", name_json(term->name), "kind",
                                            kinds[term->kind], "bytes", (json_int_t)term->bytes))) {
            json_decref(terms);
            return NULL;
        }
    }
    return json_pack(
        "{so so so sI sI sI sI sI so}", "device", name_json(totals->device), "identity",
        name_json(totals->identity), "live_bytes", th_json_quantity(totals->live_bytes),
        "committed_bytes", (json_int_t)totals->committed_bytes, "external_bytes",
        (json_int_t)totals->external_bytes, "footprint_bytes", (json_int_t)totals->footprint_bytes,
        "peak_committed_bytes", (json_int_t)totals->peak_committed_bytes, "peak_footprint_bytes",
        (json_int_t)totals->peak_footprint_bytes, "terms", terms);
}

static bool add_process(listing *self, const tally_process *process) {
    json_t *command = process->command[0] != '\0' ? name_json(process->command) : json_null();
    json_t *row =
        json_pack("{sI sI so so so si si si s[]}", "pid", (json_int_t)process->pid, "worker_id",
                  (json_int_t)process->worker_id, "rank", th_json_quantity(process->rank), "name",
                  name_json(process->name), "command", command, "live_bytes", 0, "committed_bytes",
                  0, "footprint_bytes", 0, "devices");
    if (!insert_sorted(self->processes, row, "pid"))
        return false;
    for (int64_t i = 0; i < process->device_count; i++) {
        const tally_totals *totals = process->devices[i];
        json_t *device = device_json(totals);
        if (json_array_append_new(json_object_get(row, "devices"), device))
            return false;
        json_t *sum = device_sum(self, json_object_get(device, "identity"));
        if (!sum || !add_totals(sum, totals) || !add_totals(row, totals))
            return false;
        self->total_footprint = th_add_bytes(self->total_footprint, totals->footprint_bytes);
    }
    return true;
}

static void on_process(void *context, const tally_process *process) {
    listing *self = context;
    self->has_failed |= !add_process(self, process);
}

json_t *th_list_processes(void) {
    listing self = {.processes = json_array(), .devices = json_array()};
    tally_status status =
        tally_visit_processes(TALLY_RELATION_WORKERS | TALLY_RELATION_OTHERS, on_process, &self);
    json_t *document = json_pack("{so so sI}", "processes", self.processes, "devices", self.devices,
                                 "total_footprint_bytes", (json_int_t)self.total_footprint);
    const bool is_built = document && !self.has_failed;
    if (status != TALLY_OK || !is_built)
        th_print_error("%s", status != TALLY_OK ? tally_last_error() : "out of memory");
    /* One process that is missing from the board should not hide the others. */
    if (is_built && (status == TALLY_OK || json_array_size(self.processes) > 0))
        return document;
    json_decref(document);
    return NULL;
}
