/* Addresses run downwards, as mmap gives them. The order matters, since allocators break ties by
 * address. Returned ranges serve only when the fresh ones are gone, so a call seldom searches. */
#include "addresses.h"

#include "standin.h"

#include <stdlib.h>

typedef struct range {
    uint64_t start, size;
    struct range *next;
} range;

/* The first in the list. It leaves out the page at 0. */
static range fresh = {STANDIN_PAGE, STANDIN_ADDRESS_LIMIT - STANDIN_PAGE, NULL};

static uint64_t whole_pages(uint64_t size) {
    return (size + STANDIN_PAGE - 1) / STANDIN_PAGE * STANDIN_PAGE;
}

uint64_t standin_take_addresses(uint64_t size) {
    size = whole_pages(size);
    range *before = NULL, *found = &fresh;
    for (; found != NULL && found->size < size; found = found->next)
        before = found;
    if (found == NULL)
        return 0;
    standin_add(&standin.addresses, size);
    found->size -= size;
    const uint64_t start = found->start + found->size;
    if (found->size == 0 && before != NULL) {
        before->next = found->next;
        free(found);
    }
    return start;
}

void standin_return_addresses(uint64_t start, uint64_t size) {
    size = whole_pages(size);
    standin.addresses.current -= size;
    range *returned = malloc(sizeof *returned);
    if (returned != NULL) {
        *returned = (range){start, size, fresh.next};
        fresh.next = returned;
    }
}
