#include "analysis/answer/sites.h"
#include "analysis/export/export.h"
#include "analysis/model/walk.h"

#include <inttypes.h>

typedef struct birth {
    uint64_t id, position, step;
} birth;

/* A spreadsheet takes a cell for a formula, a number or a date by how it starts, and an apostrophe
 * in front keeps it text. Control characters could start another cell or row. */
static void write_text(FILE *out, const char *text) {
    fputs(",\"", out);
    if (*text && (strchr("=+-@'. 0123456789", *text) || (unsigned char)*text < ' '))
        fputc('\'', out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
    }
    fputc('"', out);
}

static void write_row(FILE *out, th_sites *sites, birth born, uint64_t upper,
                      const th_trace_block *block, const char *state) {
    fprintf(out,
            "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,0x%" PRIx64
            ",0x%" PRIx64,
            born.id, born.position, upper, block->size, born.step, state, block->address,
            block->stream);
    write_text(out, th_site_label(sites, th_site_of(sites, block)).text);
    write_text(out, th_names_text(&sites->trace->names, block->tag));
    fputs("\r\n", out);
}

void th_export_csv(FILE *out, const th_trace *trace) {
    th_sites sites = th_sites_start(trace);
    TH_ARRAY(birth) births = {0};
    uint64_t next_id = 0;
    /* Without the byte-order mark, Excel does not read UTF-8. */
    fputs("\xef\xbb\xbf"
          "id,lower,upper,size,step,state,address,stream,site,tag\r\n",
          out);
    th_walk walk = th_walk_start(trace, "Writing");
    while (th_walk_advance(&walk) && !ferror(out)) {
        size_t block = walk.event.block;
        while (births.count < walk.held.count)
            TH_APPEND(births, (birth){0});
        if (block >= births.count)
            continue;
        if (th_event_allocates(walk.event.kind))
            births.items[block] = (birth){next_id++, walk.position, walk.steps_done + 1};
        else if (walk.event.kind == TH_EVENT_FREE)
            write_row(out, &sites, births.items[block], walk.position, &walk.block, "freed");
    }
    for (size_t i = 0; i < births.count; i++)
        if (walk.held.items[i].state != TH_BLOCK_FREE)
            write_row(out, &sites, births.items[i], walk.position + 1, &walk.held.items[i].block,
                      "live");
    th_walk_release(&walk);
    th_sites_release(&sites);
    free(births.items);
}
