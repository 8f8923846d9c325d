#include "model/credential.h"

#include "base/clock.h"
#include "base/text.h"
#include "network/check.h"
#include "network/path.h"

bool credential_name_valid(const char *name) {
    return text_is(name, LOWER UPPER DIGITS "-_.", 1, 64) && !skip_prefix(name, CREDENTIAL_ID_PREFIX);
}

int credential_names_check(char *const *names, size_t count, struct error *err) {
    if (count > SANDBOX_CREDENTIALS_MAX)
        return error_set(err, -EINVAL, "credentials has more than %d names", SANDBOX_CREDENTIALS_MAX);
    for (size_t i = 0; i < count; i++) {
        if (!credential_name_valid(names[i]))
            return error_set(err, -EINVAL,
                             "credentials[%zu] must be a credential's name, not its id or other text", i);
        for (size_t j = 0; j < i; j++)
            if (streq(names[i], names[j]))
                return error_set(err, -EINVAL, "credentials has \"%s\" twice", names[i]);
    }
    return 0;
}

/* It can stand in a header as it is. */
static bool is_one_line(const void *text, size_t size) {
    for (const uint8_t *at = text; at < (const uint8_t *)text + size; at++)
        if (*at < ' ' || *at == 0x7f)
            return false;
    return utf8_valid(text, size);
}

static bool header_can_be_set(const char *name) {
    static const char *const RESERVED[] = {"accept-encoding",
                                           "connection",
                                           "content-length",
                                           "expect",
                                           "host",
                                           "http2-settings",
                                           "keep-alive",
                                           "proxy-authorization",
                                           "proxy-connection",
                                           "te",
                                           "trailer",
                                           "transfer-encoding",
                                           "upgrade"};
    for (size_t i = 0; i < COUNT(RESERVED); i++)
        if (strcasecmp(name, RESERVED[i]) == 0)
            return false;
    return text_is(name, LOWER UPPER DIGITS "-_.", 1, 128);
}

static int check_injection(const Berth__Injection *inject, struct error *err) {
    if (!inject || !inject->place_case)
        return error_set(err, -EINVAL, "inject must have one of header, basic_user, query and form_field");
    /* The four share their place in the union. */
    const char *where = inject->header, *mark = strstr(inject->format, VALUE_MARK);
    if (inject->place_case == PLACE(HEADER) && !header_can_be_set(where))
        return error_set(err, -EINVAL,
                         "inject.header must be a header's name, and none that frames or routes a request");
    if (!is_one_line(where, strlen(where)) ||
        (inject->place_case == PLACE(BASIC_USER) ? strchr(where, ':') != NULL : !*where))
        return error_set(err, -EINVAL, "inject needs a name on one line; a basic_user's has no \":\"");
    if (inject->keep_existing && inject->place_case != PLACE(HEADER) &&
        inject->place_case != PLACE(BASIC_USER))
        return error_set(err, -EINVAL, "inject.keep_existing goes only with header or basic_user");
    if (*inject->format &&
        (!mark || strstr(mark + 1, VALUE_MARK) || !is_one_line(inject->format, strlen(inject->format))))
        return error_set(err, -EINVAL, "inject.format must be one line that has " VALUE_MARK " once");
    return 0;
}

int usage_check(const Berth__Usage *usage, struct error *err) {
    if (!usage || usage->n_hosts == 0)
        return error_set(err, -EINVAL, "hosts must list at least one name");
    for (size_t i = 0; i < usage->n_hosts; i++)
        if (!name_pattern_valid(usage->hosts[i], *usage->hosts[i] == '*'))
            return error_set(err, -EINVAL,
                             "hosts[%zu] must be a name such as api.example.com, or \"*.\" and a name", i);
    for (size_t i = 0; i < usage->n_methods; i++)
        if (!method_valid(usage->methods[i]))
            return error_set(err, -EINVAL, "methods must be words such as GET");
    if (*usage->path_prefix && !path_prefix_valid(usage->path_prefix))
        return error_set(err, -EINVAL, "path_prefix must be a plain, percent-encoded path from \"/\"");
    if (!text_is(usage->env, LOWER UPPER DIGITS "_", 0, 128) || strspn(usage->env, DIGITS))
        return error_set(err, -EINVAL, "env must be a variable's name");
    if (usage->rate_requests && (usage->rate_per_ms < SECOND_MS || usage->rate_per_ms > 31 * DAY_MS))
        return error_set(err, -EINVAL, "rate_limit.per must be from 1s to 31d");
    if (protobuf_c_message_get_packed_size(&usage->base) > USAGE_BYTES_MAX)
        return error_set(err, -EINVAL, "hosts, inject and the other fields are more than %d bytes together",
                         USAGE_BYTES_MAX);
    return check_injection(usage->inject, err);
}

int credential_value_check(struct bytes value, struct error *err) {
    if (value.size == 0 || value.size > CREDENTIAL_VALUE_MAX || !is_one_line(value.data, value.size) ||
        *value.data == ' ' || value.data[value.size - 1] == ' ')
        return error_set(err, -EINVAL,
                         "value must be 1 to %d bytes of UTF-8, with no line break or other control "
                         "character, and no space at either end",
                         CREDENTIAL_VALUE_MAX);
    return 0;
}

bool usage_lists_host(const Berth__Usage *usage, const struct host *host) {
    for (size_t i = 0; i < usage->n_hosts; i++)
        if (host_matches(host, usage->hosts[i]))
            return true;
    return false;
}

bool usage_covers(const Berth__Usage *usage, const struct host *host, const char *method, const char *path) {
    bool listed = usage->n_methods == 0;
    for (size_t i = 0; i < usage->n_methods; i++)
        listed |= streq(usage->methods[i], method);
    return listed && usage_lists_host(usage, host) && strcasecmp(method, "TRACE") != 0 &&
           strcasecmp(method, "TRACK") != 0 &&
           (!*usage->path_prefix || path_surely_under(path, usage->path_prefix));
}
