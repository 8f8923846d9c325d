#include "master_key.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "settings/settings.h"

static struct secret_key master;
static struct seal_key sealing;

int master_key_load(struct error *err) {
    const char *path = setting_text("credential.master_key_file");
    AUTO(bytes_wipe) struct bytes content = {0};
    if (file_read(path, KIB, &content, err) < 0)
        return error_wrap(err, "credential.master_key_file");
    char *text = (char *)(skip_prefix((char *)content.data, UTF8_BOM) ?: (char *)content.data), *end = text;
    for (const char *at = text; *at; at++)
        if (!isspace((unsigned char)*at))
            *end++ = (char)tolower((unsigned char)*at);
    *end = '\0';
    if (hex_decode(text, master.bytes, sizeof master.bytes) != sizeof master.bytes)
        return error_set(err, -EINVAL, "%s must hold 64 hex digits, as `openssl rand -hex 32` prints them",
                         path);
    sealing = seal_key_from(hmac_sha256(&master, sizeof master, "seal", strlen("seal")).bytes);
    return 0;
}

const struct seal_key *master_seal_key(void) {
    return &sealing;
}

struct bytes master_wrap(const char *context, struct bytes plain) {
    return box_wrap(&master, context, plain);
}

bool master_unwrap(const char *context, struct bytes wrapped, struct bytes *plain) {
    return box_unwrap(&master, context, wrapped, plain);
}
