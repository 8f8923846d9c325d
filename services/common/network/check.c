#include "network/check.h"

#include "base/text.h"
#include "network/path.h"
#include "network/rules.h"

bool set_name_valid(const char *name) {
    return text_is(name, LOWER DIGITS "-_.", 1, 64);
}

bool name_pattern_valid(const char *text, bool wildcard) {
    const char *name = wildcard ? skip_prefix(text, "*.") : text;
    struct host host;
    return name && host_parse(name, strlen(name), &host) && !host.is_address && streq(host.text, name);
}

bool method_valid(const char *method) {
    return text_is(method, UPPER "-_", 1, 32);
}

bool path_prefix_valid(const char *prefix) {
    return *prefix == '/' && text_is(prefix, LOWER UPPER DIGITS "-._~!$&'()+,=:@%/", 1, PATH_PREFIX_MAX) &&
           !strstr(prefix, "//") && path_surely_under(prefix, prefix);
}

static int check_host(const Berth__Rule *rule, struct error *err) {
    if (!!*rule->domain + !!*rule->wildcard_domain + !!*rule->ip + !!*rule->cidr + !!*rule->set != 1)
        return error_set(err, -EINVAL,
                         "domain, wildcard_domain, ip, cidr or set must be given, and only one of them");
    if (*rule->domain && !name_pattern_valid(rule->domain, false))
        return error_set(err, -EINVAL,
                         "domain must be a name in ASCII such as api.example.com, with no scheme, port, "
                         "path or \"*\"; \"%.100s\" is not",
                         rule->domain);
    if (*rule->wildcard_domain && !name_pattern_valid(rule->wildcard_domain, true))
        return error_set(
            err, -EINVAL,
            "wildcard_domain must be \"*.\" and a name, such as *.example.org; \"%.100s\" is not",
            rule->wildcard_domain);
    if (*rule->ip && !address_parse(rule->ip, &(struct address){0}))
        return error_set(err, -EINVAL, "ip must be an address such as 203.0.113.9; \"%.100s\" is not",
                         rule->ip);
    if (*rule->cidr && !cidr_parse(rule->cidr, &(struct cidr){0}))
        return error_set(err, -EINVAL, "cidr must be a range such as 203.0.113.0/24; \"%.100s\" is not",
                         rule->cidr);
    if (*rule->set && !set_name_valid(rule->set))
        return error_set(err, -EINVAL,
                         "set must be 1 to 64 lower-case letters, digits, \"-\", \"_\" and \".\"");
    return 0;
}

static int check_conditions(const Berth__Rule *rule, struct error *err) {
    bool valid = rule->n_ports <= RULE_PORTS_MAX;
    for (size_t i = 0; valid && i < rule->n_ports; i++)
        valid = rule->ports[i] >= 1 && rule->ports[i] <= 65535;
    if (!valid)
        return error_set(err, -EINVAL, "ports must be at most %d numbers from 1 to 65535", RULE_PORTS_MAX);
    valid = rule->n_methods <= RULE_METHODS_MAX;
    for (size_t i = 0; valid && i < rule->n_methods; i++)
        valid = method_valid(rule->methods[i]);
    if (!valid)
        return error_set(err, -EINVAL, "methods must be at most %d words such as GET", RULE_METHODS_MAX);
    if (*rule->path_prefix && !path_prefix_valid(rule->path_prefix))
        return error_set(err, -EINVAL,
                         "path_prefix must be a percent-encoded path from \"/\", of at most %d bytes, with "
                         "no query, \"*\", \";\", \"//\" or dot segment",
                         PATH_PREFIX_MAX);
    return (unsigned)rule->protocol > PROTOCOL(TCP) ? error_set(err, -EINVAL, "protocol must be http or tcp")
                                                    : 0;
}

int rule_check(const Berth__Rule *rule, bool denies, struct error *err) {
    /* A field of a newer Berth's may narrow what the others allow. */
    if (rule->base.n_unknown_fields)
        return error_set(err, -EINVAL, "field %u is not known to this version",
                         rule->base.unknown_fields->tag);
    if (check_host(rule, err) < 0 || check_conditions(rule, err) < 0)
        return err->code;
    bool by_name = *rule->domain || *rule->wildcard_domain,
         of_requests = rule->n_methods || *rule->path_prefix;
    if (*rule->set && (of_requests || rule->n_ports || rule->protocol))
        return error_set(err, -EINVAL, "set takes no other field beside it");
    if (of_requests && rule->protocol == PROTOCOL(TCP))
        return error_set(err, -EINVAL, "protocol tcp takes no methods or path_prefix");
    /* A name's address is screened once, before there is a request. */
    if (of_requests && denies && !by_name)
        return error_set(err, -EINVAL, "methods and path_prefix need a domain in a rule that denies");
    if (!denies && by_name && rule->protocol == PROTOCOL(TCP) && !rule->n_ports)
        return error_set(err, -EINVAL, "ports are needed for a name with protocol tcp");
    return 0;
}

static int check_list(const char *name, Berth__Rule *const *rules, size_t count, struct error *err) {
    if (count > RULES_MAX)
        return error_set(err, -EINVAL, "egress.%s has more than %d rules", name, RULES_MAX);
    for (size_t i = 0; i < count; i++)
        if (rule_check(rules[i], streq(name, "deny"), err) < 0)
            return error_set(err, -EINVAL, "egress.%s[%zu].%s", name, i, err->message);
    return 0;
}

int network_policy_check(const Berth__NetworkPolicy *policy, struct error *err) {
    if (!policy)
        return 0;
    if (policy->base.n_unknown_fields)
        return error_set(err, -EINVAL, "the network policy has a field that is not known to this version");
    if (check_list("allow", policy->allow, policy->n_allow, err) < 0 ||
        check_list("deny", policy->deny, policy->n_deny, err) < 0)
        return err->code;
    for (size_t i = 0; i < policy->n_interception_exemptions; i++) {
        const char *pattern = policy->interception_exemptions[i];
        if (!name_pattern_valid(pattern, *pattern == '*'))
            return error_set(err, -EINVAL,
                             "tls_interception_exemptions[%zu] must be a name, or \"*.\" and a name", i);
    }
    if (protobuf_c_message_get_packed_size(&policy->base) > NETWORK_POLICY_BYTES_MAX)
        return error_set(err, -EINVAL, "the network policy is larger than %d bytes",
                         NETWORK_POLICY_BYTES_MAX);
    return 0;
}
