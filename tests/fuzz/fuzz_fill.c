/* The queries and bodies that a credential is filled into. */
#include "fuzz.h"
#include "services/gateway/worker/fill.h"
#include "json/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fill_fn *const fillers[] = {fill_pairs, fill_json};
    /* jansson reads some texts with a NUL, which are not JSON. */
    bool has_nul = memchr(data, 0, size);
    AUTO_JSON json_t *before = has_nul ? NULL : json_loadb((const char *)data, size, 0, NULL);
    for (size_t i = 0; i < COUNT(fillers); i++) {
        AUTO_BUFFER struct evbuffer *out = checked(evbuffer_new());
        size_t count = fillers[i]((struct bytes){(uint8_t *)data, size}, "a", "V", out);
        const char *filled = (const char *)evbuffer_pullup(out, -1) ?: "";
        assert(count > 0 || (evbuffer_get_length(out) == size && memcmp(filled, data, size) == 0));
        assert(fillers[i] != fill_json || !has_nul || count == 0);
        if (fillers[i] != fill_json || !json_object_get(before, "a"))
            continue;
        AUTO_JSON json_t *after = json_loadb(filled, evbuffer_get_length(out), 0, NULL);
        (void)json_object_set_new(before, "a", json_string("V"));
        assert(json_equal(before, after));
    }
    return 0;
}
