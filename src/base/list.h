/* An intrusive list that keeps its order. Zero is an empty list. */
#ifndef TH_BASE_LIST_H
#define TH_BASE_LIST_H

#include "base/compiler.h"

typedef struct th_link {
    struct th_link *previous, *next;
} th_link;

typedef struct th_list {
    th_link *first, *last;
} th_list;

static inline void th_list_append(th_list *list, th_link *link) {
    *link = (th_link){.previous = list->last};
    *(list->last != NULL ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void th_list_prepend(th_list *list, th_link *link) {
    *link = (th_link){.next = list->first};
    *(list->first != NULL ? &list->first->previous : &list->last) = link;
    list->first = link;
}

static inline void th_list_remove(th_list *list, th_link *link) {
    *(link->previous != NULL ? &link->previous->next : &list->first) = link->next;
    *(link->next != NULL ? &link->next->previous : &list->last) = link->previous;
}

static inline void *th_list_owner(th_link *link, size_t offset) {
    return link != NULL ? (char *)link - offset : NULL;
}

#define TH_LIST_ITEM_BY(type, member, pointer)                                                     \
    ((type *)th_list_owner(pointer, offsetof(type, member)))

/* The body may remove `item`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TH_LIST_EACH_BY(type, member, item, list)                                                  \
    for (type *item = TH_LIST_ITEM_BY(type, member, (list)->first), *item##_next = NULL;           \
         item != NULL && (item##_next = TH_LIST_ITEM_BY(type, member, item->member.next), true);   \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These expect the th_link to be a member named `link`. */
#define TH_LIST_ITEM(type, pointer) TH_LIST_ITEM_BY(type, link, pointer)
#define TH_LIST_FIRST(type, list) TH_LIST_ITEM(type, (list)->first)
#define TH_LIST_EACH(type, item, list) TH_LIST_EACH_BY(type, link, item, list)

#endif
