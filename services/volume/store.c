#include "store.h"

#include "base/text.h"
#include "model/wire_error.h"
#include "settings/settings.h"

const struct store *store;
static _Thread_local const atomic_bool *heeded;

int store_open(struct error *err) {
    const char *location = setting_text("volume.store"), *in_s3 = skip_prefix(location, "s3://");
    if (!in_s3 && strstr(location, "://"))
        return error_set(err, -EINVAL, "volume.store must be a directory, or s3://BUCKET/PREFIX");
    store = in_s3 ? &s3_store : &directory_store;
    return in_s3 ? s3_open(in_s3, err) : 0;
}

void store_heed(const atomic_bool *cancelled) {
    heeded = cancelled;
}

const atomic_bool *store_heeded(void) {
    return heeded;
}

int store_check_wanted(struct error *err) {
    return heeded && *heeded ? error_set(err, ERR_OPERATION_FAILED, "the transfer was given up") : 0;
}
