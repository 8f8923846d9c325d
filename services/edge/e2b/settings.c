#include "settings.h"

#include "front.h"
#include "tokens.h"

/* It runs whatever it is sent. */

void e2b_settings_load(struct call *call, const char *text) {
    json_decref(TAKE_AS(call->e2b, json_loads(text, 0, NULL)));
    if (!json_is_object(call->e2b) || json_member_int(call->e2b, "format") > E2B_SETTINGS_FORMAT)
        json_decref(TAKE(call->e2b));
}

bool e2b_port_is_public(const json_t *settings, int port) {
    return port != INTERPRETER_PORT &&
           json_is_true(json_object_get(json_object_get(settings, "network"), "allowPublicTraffic"));
}

char *e2b_masked_host(const json_t *settings, int port) {
    static const char MARK[] = "${PORT}";
    const char *mask = json_member_text(json_object_get(settings, "network"), "maskRequestHost"),
               *at = strstr(mask, MARK);
    AUTO_FREE char *host =
        at ? xasprintf("%.*s%d%s", (int)(at - mask), mask, port, at + strlen(MARK)) : xstrdup(mask);
    return text_is(host, LOWER UPPER DIGITS "-_.:[]", 1, 300) ? TAKE(host) : NULL;
}

const char *e2b_port_token(const struct http_request *http) {
    /* Any other value is for the server in the guest. */
    const char *token = http_header(http, "E2B-Traffic-Access-Token") ?: http_header(http, "X-Access-Token");
    return token && skip_prefix(token, TOKEN_PREFIX) ? token : NULL;
}

void e2b_add_variables(struct call *call, const char *template) {
    call->placeholders = call->placeholders ?: json_object();
    (void)json_object_update_new(
        call->placeholders, json_pack("{ss ss so}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                                      E2B_ID(call->sandbox_id.text), "E2B_TEMPLATE_ID", json_text(template)));
}
