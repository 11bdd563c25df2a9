#include "ledger/tags.h"

#include <stdlib.h>
#include <string.h>

/* Names last as long as their allocator, so a name per request would be a leak. */
enum { MOST_TAGS = 1024, LONGEST_NAME = 255 };

tally_status th_tags_check_name(const char *name) {
    const size_t length = strlen(name);
    if (length == 0 || length > LONGEST_NAME) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "a tag has 1 to %d bytes, not %zu",
                       LONGEST_NAME, length);
    }
    return TALLY_OK;
}

static tally_status add(th_tags *tags, const char *name) {
    TH_TRY(th_tags_check_name(name));
    if (tags->count == MOST_TAGS) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "cannot add the tag \"%s\": the allocator has %d tags, the most it takes",
                       name, MOST_TAGS);
    }
    TH_TRY(TH_ARRAY_RESERVE(tags, tags->count + 1));
    char *copy = strdup(name);
    if (copy == NULL)
        return th_fail_host_memory();
    tags->items[tags->count++] = (tally_tag_stats){.name = copy};
    return TALLY_OK;
}

tally_status th_tags_intern(th_tags *tags, const char *name, uint32_t *number) {
    for (*number = 0; *number <= tags->count; ++*number)
        if (name == NULL || strcmp(name, th_tags_name(tags, *number)) == 0)
            return TALLY_OK;
    return add(tags, name);
}

static void change(int64_t *current, int64_t *peak, int64_t amount) {
    *current += amount;
    *peak = *current > *peak ? *current : *peak;
}

void th_tags_count(th_tags *tags, uint32_t number, int64_t sign, uint64_t requested,
                   uint64_t size) {
    tally_tag_stats *tag = &tags->items[number - 1];
    tag->blocks += sign;
    change(&tag->requested_bytes, &tag->peak_requested_bytes, sign * (int64_t)requested);
    change(&tag->allocated_bytes, &tag->peak_allocated_bytes, sign * (int64_t)size);
}

const char *th_tags_name(const th_tags *tags, uint32_t number) {
    return number != 0 ? tags->items[number - 1].name : TALLY_UNTAGGED;
}

tally_tag_stats th_tags_read(const th_tags *tags, const th_books *books, uint32_t number) {
    if (number != 0)
        return tags->items[number - 1];
    tally_tag_stats rest = {.name = TALLY_UNTAGGED,
                            .blocks = (int64_t)th_books_current(books, TH_BLOCKS),
                            .requested_bytes = (int64_t)th_books_current(books, TH_REQUESTED),
                            .peak_requested_bytes = TALLY_UNSET,
                            .allocated_bytes = (int64_t)th_books_current(books, TH_ALLOCATED),
                            .peak_allocated_bytes = TALLY_UNSET};
    for (size_t i = 0; i < tags->count; i++) {
        rest.blocks -= tags->items[i].blocks;
        rest.requested_bytes -= tags->items[i].requested_bytes;
        rest.allocated_bytes -= tags->items[i].allocated_bytes;
    }
    return rest;
}

void th_tags_reset_peaks(th_tags *tags) {
    for (size_t i = 0; i < tags->count; i++) {
        tags->items[i].peak_requested_bytes = tags->items[i].requested_bytes;
        tags->items[i].peak_allocated_bytes = tags->items[i].allocated_bytes;
    }
}

void th_tags_destroy(th_tags *tags) {
    for (size_t i = 0; i < tags->count; i++)
        free((void *)tags->items[i].name);
    free(tags->items);
}
