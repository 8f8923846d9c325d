/*
 * Getting what a request names as its template, if that is not there yet: an image from its registry, or the
 * code interpreter's template from its recipe. A build does that, and a project's callers share it through
 * its row, whichever edge they reach. A build names its first step only once the registry has the image, so a
 * caller who waits for that still gets a 404 for a name that is nothing.
 */
#pragma once

#include "call.h"
#include "model/image_name.h"

struct pull {
    /* The image's whole name; empty for a template. */
    char image[IMAGE_NAME_MAX + 1];
    /* The build that was asked, or empty; and whether it is still at work. */
    struct id build_id;
    bool in_progress;
};
typedef void pull_fn(struct call *call, struct pull *pull);

/*
 * Calls `then` once `name` is there or on its way, or fails the call. `name` must last as long as the call. A
 * pull gets the `registries` and `queue_timeout` of the call's body, which the caller has checked.
 */
void pull_begin(struct call *call, const char *name, enum pull_policy policy, pull_fn *then);
/* The same, but only once it is there. */
void pull_finish(struct call *call, const char *name, pull_fn *then);

call_fn serve_pull, serve_list_images;
