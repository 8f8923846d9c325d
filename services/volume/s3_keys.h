/* The keys that sign requests to S3: those of the settings, or a role's temporary ones. Any thread may ask.
 */
#pragma once

#include "base/base.h"

struct s3_keys {
    /* `token` is empty unless they are temporary. */
    char *id, *secret, *token;
};
void s3_keys_done(struct s3_keys *keys);

int s3_keys_check_settings(struct error *err);
/* May block while it renews them. -EAGAIN if it has none that are valid. */
int s3_keys_get(struct s3_keys *out, struct error *err);
