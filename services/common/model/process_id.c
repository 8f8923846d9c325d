#include "model/process_id.h"

#include "base/text.h"

struct id process_id_make(const char *sandbox_id, const char *guest_id, uint64_t epoch) {
    struct id id;
    /* With that precision, zero prints as nothing. */
    FORMAT(id.text, "proc_%s%.*s%.0ju", sandbox_id + strlen("sbx_"), GUEST_ID_CHARS, guest_id,
           (uintmax_t)epoch);
    return id;
}
