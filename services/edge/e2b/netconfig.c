#include "netconfig.h"

#include "egress.h"
#include "handlers.h"
#include "host/reach.h"
#include "model/credential.h"
#include "network/check.h"
#include "settings.h"
#include "settings/settings.h"
#include "json/network.h"

#define NAME_PREFIX "e2b-rule-"

enum {
    /* An update has the old and the new ones at once. */
    HEADERS_MAX = SANDBOX_CREDENTIALS_MAX / 2,
    EXACT_RANK = 999
};

void netconfig_done(struct netconfig *config) {
    json_decref(config->policy);
    json_decref(config->settings);
    json_decref(config->credentials);
    json_decref(config->names);
}

json_t *default_policy(void) {
    return streq(setting_text("e2b.default_egress"), "open")
               ? json_pack("{s{ss s[] s[]}}", "egress", "default_action", "allow", "allow", "deny")
               : network_policy_json(rulebook_for(NULL).policy);
}

static bool operator_refuses(struct host host) {
    static const Berth__NetworkPolicy NONE = BERTH__NETWORK_POLICY__INIT;
    if (host.is_address && !address_is_public(host.address) && !reach_is_listed(host.address))
        return true;
    return !rules_screen(rulebook_for(&NONE), (struct question){&host, 80, WAY_HTTP}).allowed &&
           !rules_screen(rulebook_for(&NONE), (struct question){&host, 443, WAY_HTTP}).allowed;
}

/* A range is judged by its ends and its middle, and a wildcard by one name that it stands for. */
static bool is_beyond_limits(const char *entry) {
    struct cidr range;
    struct host host;
    if (!cidr_parse(entry, &range)) {
        AUTO_FREE char *name = xasprintf("%s%s", *entry == '*' ? "any-name" : "", entry + (*entry == '*'));
        return host_parse(name, strlen(name), &host) && operator_refuses(host);
    }
    struct address first = range.base, middle = range.base, last = range.base;
    for (unsigned at = range.bits; at < 8 * sizeof first.bytes; at++) {
        uint8_t bit = 0x80 >> at % 8;
        first.bytes[at / 8] &= ~bit;
        middle.bytes[at / 8] = at == range.bits ? middle.bytes[at / 8] | bit : middle.bytes[at / 8] & ~bit;
        last.bytes[at / 8] |= bit;
    }
    return range.bits > 0 && operator_refuses(host_from_address(first)) &&
           operator_refuses(host_from_address(middle)) && operator_refuses(host_from_address(last));
}

/* Of two credentials for one header the later name wins, so a name holds how specific its host is. */
static void add_header_rule(struct netconfig *config, const struct call *call, const struct fields *headers,
                            const char *host, const char *header) {
    const char *value = field_text(headers, header, CREDENTIAL_VALUE_MAX);
    if (strstr(value, "${e2b.") && headers->err->code == 0)
        error_set(headers->err, ERR_UNSUPPORTED,
                  "Berth does not support E2B's secrets or IAM tokens in a header rule");
    if (json_array_size(config->names) == HEADERS_MAX) {
        field_refuse(headers, header, "is one too many: a sandbox's rules may set %d headers in all",
                     HEADERS_MAX);
        return;
    }
    json_t *name = json_sprintf(NAME_PREFIX "%.12s-%03zu-%02zu", call->seed.text,
                                *host == '*' ? MIN(strlen(host), EXACT_RANK) : EXACT_RANK,
                                json_array_size(config->names));
    (void)json_array_append_new(config->names, name);
    (void)json_array_append_new(config->credentials,
                                json_pack("{sO ss s[s] s{ss}}", "name", name, "value", value, "hosts", host,
                                          "inject", "header", header));
}

static void read_rules(struct netconfig *config, const struct call *call, const struct fields *network) {
    struct fields rules = {.object = field(network, "rules"), .prefix = "rules.", .err = network->err};
    if (rules.object && !json_is_object(rules.object))
        field_refuse(network, "rules", "must be an object");
    const char *host, *header;
    json_t *list, *value;
    json_object_foreach ((json_t *)rules.object, host, list) {
        for (size_t i = 0; field_list(&rules, host, HEADERS_MAX) && i < json_array_size(list); i++) {
            struct fields rule = fields_item(&rules, host, json_array_get(list, i), i, "transform"),
                          headers = fields_nested(&rule, "transform", "headers");
            if (field(&headers, "headers") && !json_is_object(field(&headers, "headers")))
                field_refuse(&headers, "headers", "must be an object");
            headers.object = field(&headers, "headers");
            json_object_foreach ((json_t *)headers.object, header, value)
                add_header_rule(config, call, &headers, host, header);
        }
    }
}

void netconfig_read(struct netconfig *config, const struct call *call, const struct fields *outer,
                    const struct fields *network) {
    struct error *err = outer->err;
    field_unsupported(network, "egressProxy", "a proxy for one sandbox");
    field_unsupported(network, "dnsServers", "a choice of name servers");
    AUTO(strings_done) struct strings allow = {0};
    AUTO(strings_done) struct strings deny = {0};
    field_texts(network, "allowOut", RULES_MAX, &allow);
    field_texts(network, "denyOut", RULES_MAX, &deny);
    struct egress egress = {field_bool(outer, "allow_internet_access", true), allow, deny};
    config->policy = default_policy();
    config->credentials = json_array();
    config->names = json_array();
    read_rules(config, call, network);
    if (err->code < 0 || egress_apply(&egress, config->policy, err) < 0)
        return;
    for (size_t i = 0; i < allow.count && err->code == 0; i++)
        if (is_beyond_limits(allow.items[i]))
            error_set(err, ERR_FORBIDDEN, "allowOut has \"%.100s\", which the operator lets no sandbox reach",
                      allow.items[i]);

    json_t *shown = json_object_get(config->settings, "network");
    (void)json_object_del(shown, "allowOut");
    (void)json_object_del(shown, "denyOut");
    (void)json_object_update_new(shown, json_pack("{sO* sO*}", "allowOut", field(network, "allowOut"),
                                                  "denyOut", field(network, "denyOut")));
    bool by_operator = egress.internet && !streq(setting_text("e2b.default_egress"), "open");
    (void)json_object_set_new(config->settings, "allowInternetAccess",
                              by_operator ? json_null() : json_boolean(egress.internet));
}

int netconfig_add_credentials(struct script *script, const struct netconfig *config, const char *sandbox_id,
                              struct error *err) {
    size_t index;
    json_t *credential;
    json_array_foreach (config->credentials, index, credential) {
        (void)json_object_set_new(credential, "scope",
                                  json_pack("{ss ss}", "level", "sandbox", "sandbox_id", sandbox_id));
        if (native(script, "POST", "/v1/credentials", json_incref(credential), NULL, err) < 0)
            return error_wrap(err, "rules.%.200s",
                              json_string_value(json_array_get(json_object_get(credential, "hosts"), 0)));
    }
    return 0;
}

static bool has_name(const json_t *names, const json_t *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (json_equal(json_array_get(names, i), name))
            return true;
    return false;
}

/* Those of these rules that the sandbox does not name. What is missed goes with the sandbox. */
static void drop_unnamed(struct script *script, const json_t *names) {
    struct error ignored;
    AUTO_JSON json_t *page = NULL;
    AUTO_JSON json_t *sandbox = NULL;
    if (native(script, "GET", PATH("/v1/credentials?sandbox_id=%s", script->call->sandbox_id.text), NULL,
               &page, &ignored) < 0 ||
        native(script, "GET", SANDBOX_PATH(script, ""), NULL, &sandbox, &ignored) < 0)
        return;
    size_t index;
    const json_t *credential;
    json_array_foreach (json_object_get(page, "data"), index, credential)
        if (skip_prefix(json_member_text(credential, "name"), NAME_PREFIX) &&
            has_name(names, json_object_get(credential, "name")) &&
            !has_name(json_object_get(sandbox, "credentials"), json_object_get(credential, "name")))
            (void)native(script, "DELETE", PATH("/v1/credentials/%s", json_member_text(credential, "id")),
                         NULL, NULL, &ignored);
}

int e2b_set_network(struct script *script, struct error *err) {
    const struct call *call = script->call;
    struct fields fields = fields_open(call->body, EGRESS_FIELDS " allow_internet_access", err);
    AUTO(netconfig_done)
    struct netconfig config = {.settings =
                                   json_deep_copy(call->e2b)
                                       ?: json_pack("{si s{}}", "format", E2B_SETTINGS_FORMAT, "network")};
    AUTO_JSON json_t *sandbox = NULL;
    netconfig_read(&config, call, &fields, &fields);
    if (err->code < 0 || native(script, "GET", SANDBOX_PATH(script, ""), NULL, &sandbox, err) < 0)
        return err->code;
    size_t index;
    json_t *name, *old = json_object_get(sandbox, "credentials");
    json_array_foreach (old, index, name)
        if (!skip_prefix(json_string_value(name), NAME_PREFIX))
            (void)json_array_append(config.names, name);
    bool renames = !json_equal(old, config.names);
    int r =
        netconfig_add_credentials(script, &config, call->sandbox_id.text, err)
            ?: native(script, "PUT", SANDBOX_PATH(script, "/network-policy"), TAKE(config.policy), NULL, err);
    script->settings = r == 0 ? config.settings : NULL;
    r = r
            ?: native(script, "PATCH", SANDBOX_PATH(script, ""),
                      json_pack("{sO*}", "credentials", renames ? config.names : NULL), NULL, err);
    if (renames)
        drop_unnamed(script, r < 0 ? config.names : old);
    return r;
}
