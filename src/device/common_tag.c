/* A thread's tag for every device. */
#include "ledger/common_tag.h"

#include "device/device.h"
#include "ledger/tags.h"

typedef struct news {
    const char *name;
    tally_status status;
} news;

static bool tell_pool(th_pool *pool, void *context) {
    news *self = context;
    self->status = th_pool_expect_common_tag(pool, self->name);
    return self->status != TALLY_OK;
}

static tally_status tell_pools(const char *name) {
    news self = {.name = name};
    (void)th_visit_all_pools(tell_pool, &self);
    return self.status;
}

tally_status tally_set_common_tag(const char *tag) {
    TH_TRY(th_check_not_in_callout());
    /* A pool that has no room for the name refuses it here, before anything has changed. */
    if (tag != NULL) {
        TH_TRY(th_tags_check_name(tag));
        TH_TRY(tell_pools(tag));
    }
    TH_TRY(th_common_tag_set(tag));
    return tell_pools(NULL);
}
