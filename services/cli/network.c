/* network, and the options that give a sandbox its policy. */
#include "base/fs.h"
#include "commands.h"
#include "listing.h"
#include "network/host.h"

enum {
    POLICY_FILE_MAX = 1 << 20
};

static int refuse_allow(const char *text, struct error *err) {
    return error_set(
        err, -EINVAL,
        "cannot allow \"%s\"; write HOST, *.DOMAIN, HOST:PORT, https://HOST/PATH, tcp://HOST:PORT, "
        "ADDRESS/BITS or @SET",
        text);
}

static int add_rule(json_t *rules, const char *given, struct error *err) {
    struct cidr range;
    if (!utf8_valid(given, strlen(given)))
        return refuse_allow(given, err);
    if (*given == '@' || (strchr(given, '/') && cidr_parse(given, &range)))
        return json_array_append_new(
            rules, json_pack("{ss}", *given == '@' ? "set" : "cidr", given + (*given == '@')));
    const char *mark = strstr(given, "://"), *start = mark ? mark + 3 : given,
               *path = start + strcspn(start, "/");
    AUTO_FREE char *scheme = xmemdup(given, mark ? mark - given : 0);
    AUTO_FREE char *authority = xmemdup(start, path - start);
    const char *below = skip_prefix(authority, "*.");
    bool tcp = strcasecmp(scheme, "tcp") == 0, plain = strcasecmp(scheme, "http") == 0;
    struct host host;
    int port = 0;
    if ((mark && !tcp && !plain && strcasecmp(scheme, "https") != 0) ||
        !(host_parse(below ?: authority, strlen(below ?: authority), &host) ||
          authority_parse(below ?: authority, &host, &port)) ||
        (below && host.is_address))
        return refuse_allow(given, err);
    port = port ?: !mark || tcp ? 0 : plain ? 80 : 443;
    return json_array_append_new(rules, json_pack("{ss so* ss* ss*}",
                                                  below             ? "wildcard_domain"
                                                  : host.is_address ? "ip"
                                                                    : "domain",
                                                  PATH("%s%s", below ? "*." : "", host.text), "ports",
                                                  port ? json_pack("[i]", port) : NULL, "protocol",
                                                  tcp ? "tcp" : NULL, "path_prefix",
                                                  strlen(path) > 1 ? path : NULL));
}

/* The member, which is made if there is none. Takes `empty` over. */
static json_t *member(json_t *object, const char *key, json_t *empty) {
    if (json_is_null(json_object_get(object, key) ?: json_null()))
        (void)json_object_set(object, key, empty);
    json_decref(empty);
    return json_object_get(object, key);
}

static int add_rules(json_t *policy, char *const *texts, size_t count, struct error *err) {
    json_t *rules = member(member(policy, "egress", json_object()), "allow", json_array());
    if (!json_is_array(rules))
        return error_set(err, -EINVAL, "the policy's egress.allow must be a list");
    for (size_t i = 0; i < count; i++)
        if (add_rule(rules, texts[i], err) < 0)
            return err->code;
    return 0;
}

int policy_from_options(const struct arguments *arguments, json_t **out, struct error *err) {
    const struct strings *allowed = option_values(arguments, "allow");
    const char *file = option(arguments, "network-policy");
    AUTO_BYTES struct bytes content = {0};
    AUTO_JSON json_t *policy = NULL;
    if (!file && !allowed->count && !option(arguments, "allow-all"))
        return 0;
    if ((file && (read_given_file(file, POLICY_FILE_MAX, &content, err) < 0 ||
                  text_check_file(streq(file, "-") ? "stdin" : file, content, err) < 0)) ||
        json_read_object(content, &policy, err) < 0)
        return error_wrap(err, "--network-policy");
    if (add_rules(policy, allowed->items, allowed->count, err) < 0)
        return err->code;
    if (option(arguments, "allow-all"))
        (void)json_object_set_new(json_object_get(policy, "egress"), "default_action", json_string("allow"));
    *out = TAKE(policy);
    return 0;
}

void note_refusals(const struct id *sandbox) {
    AUTO_JSON json_t *refusals = sandbox_refusals(sandbox->text);
    const char *host;
    json_t *decision;
    json_object_foreach (refusals, host, decision) {
        const char *reason = json_member_text(decision, "reason");
        if (json_member_int(decision, "port") == 53 && skip_prefix(reason, "no rule"))
            cli_note("the sandbox was refused %s; to let it through, add --allow %s", host, host);
        else
            cli_note("the sandbox was refused %s:%jd: %s", host, (intmax_t)json_member_int(decision, "port"),
                     reason);
    }
}

static int print_log(const struct arguments *arguments, const struct id *id, struct error *err) {
    AUTO_JSON json_t *decisions = NULL;
    if (api_list(PATH("/v1/sandboxes/%s/egress-log?%s", id->text,
                      option(arguments, "refused") ? "decision=deny" : ""),
                 &decisions, err) < 0)
        return err->code;
    AUTO_JSON json_t *oldest_first = json_array();
    for (size_t i = json_array_size(decisions); i-- > 0;)
        (void)json_array_append(oldest_first, json_array_get(decisions, i));
    print_listing(arguments, option(arguments, "json") ? decisions : oldest_first,
                  "TIME=time DECISION=decision HOST=host PORT=port REASON=reason");
    return 0;
}

static int run(const struct arguments *arguments, struct error *err) {
    const struct strings *words = &arguments->words;
    const char *verb = words->items[0];
    bool sets = streq(verb, "set"), allows = streq(verb, "allow");
    AUTO_JSON json_t *policy = NULL;
    AUTO_JSON json_t *result = NULL;
    if (policy_from_options(arguments, &policy, err) < 0)
        return err->code;
    if ((!sets && !allows && !streq(verb, "show") && !streq(verb, "log")) || allows != (words->count > 2) ||
        (policy && !sets))
        return refuse_usage(arguments, err);
    struct id id;
    if (sandbox_resolve(words->items[1], &id, err) < 0)
        return err->code;
    if (streq(verb, "log"))
        return print_log(arguments, &id, err);
    struct path path = path_of("/v1/sandboxes/%s/network-policy", id.text);
    if (allows && (api("GET", path.text, NULL, &policy, err) < 0 ||
                   add_rules(policy, words->items + 2, words->count - 2, err) < 0))
        return err->code;
    if (sets && !policy)
        policy = json_object();
    if (api(policy ? "PUT" : "GET", path.text, policy, &result, err) < 0)
        return err->code;
    print_json(result);
    return 0;
}

const struct command command_network = {
    .name = "network",
    .usage = "show SANDBOX | set [OPTION]... SANDBOX | allow SANDBOX HOST... | log [--refused] SANDBOX",
    .summary = "Show, replace or widen a sandbox's network policy, or list its decisions",
    .options = {OPTIONS_OF_A_NETWORK, {"refused", 0, NULL, "List only what was refused"}, OPTION_JSON},
    .min_words = 2,
    .max_words = SIZE_MAX,
    .run = run,
};
