#include "analysis/read/viewer_page.h"

#include <resolv.h>

/* The page holds [{"name": "snapshot.pickle", "base64": "..."}]. */
bool th_unwrap_page(th_content *page, th_message *error) {
    th_slice rest = th_content_slice(page);
    if (!th_slice_skip_past(&rest, TH_SLICE("\"base64\":")))
        return true;
    rest = th_slice_trim(rest);
    if (!th_slice_skip(&rest, TH_SLICE("\"")))
        return true;
    const char *end = memchr(rest.data, '"', rest.size);
    if (!end)
        return th_refuse(error, "the HTML page is cut off in the middle of its snapshot");
    page->items[end - page->items] = '\0';
    /* In place, since the output stays behind the input. */
    int size = b64_pton(rest.data, (unsigned char *)page->items, page->count);
    if (size < 0)
        return th_refuse(error, "the snapshot in the HTML page is damaged: it is not base64");
    page->count = (size_t)size;
    return true;
}
