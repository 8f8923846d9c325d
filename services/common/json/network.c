#include "json/network.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/pb.h"
#include "network/check.h"
#include "settings/settings.h"

#define RULE_FIELDS "domain wildcard_domain ip cidr set ports protocol methods path_prefix"

enum {
    TEXT_MAX = 1024,
    SETS_MAX = 256,
    OPERATOR_FILE_MAX = 4 << 20
};

static Berth__OperatorPolicy *limits;

/* ---- Reading ---- */

static char *normalise_name(char *text) {
    size_t length = strlen(text);
    if (length > 1 && text[length - 1] == '.')
        text[length - 1] = '\0';
    return text_lower(text);
}

void field_methods(const struct fields *fields, const char *key, struct strings *out) {
    field_texts(fields, key, RULE_METHODS_MAX, out);
    for (size_t i = 0; i < out->count; i++)
        for (char *c = out->items[i]; *c; c++)
            *c = (char)toupper((uint8_t)*c);
    /* Or a list that a program has emptied would allow everything. */
    if (field(fields, key) && out->count == 0)
        field_refuse(fields, key, "must not be empty; leave it out for all");
}

void field_name_patterns(const struct fields *fields, const char *key, struct strings *out) {
    field_texts(fields, key, RULES_MAX, out);
    for (size_t i = 0; i < out->count; i++)
        normalise_name(out->items[i]);
}

/* The caller frees the result. */
static Berth__Rule *read_rule(const struct fields *fields, bool denies) {
    AUTO_FREE char *domain = normalise_name(xstrdup(field_text(fields, "domain", TEXT_MAX)));
    AUTO_FREE char *wildcard = normalise_name(xstrdup(field_text(fields, "wildcard_domain", TEXT_MAX)));
    AUTO_FREE char *protocol = text_lower(xstrdup(field_text(fields, "protocol", TEXT_MAX)));
    AUTO(strings_done) struct strings methods = {0};
    field_methods(fields, "methods", &methods);
    uint32_t ports[RULE_PORTS_MAX];
    Berth__Rule rule = BERTH__RULE__INIT;
    rule.domain = domain;
    rule.wildcard_domain = wildcard;
    rule.ip = field_text(fields, "ip", TEXT_MAX);
    rule.cidr = field_text(fields, "cidr", TEXT_MAX);
    rule.set = field_text(fields, "set", TEXT_MAX);
    rule.protocol = !*protocol ? 0 : pb_enum_value(&berth__protocol__descriptor, protocol) ?: -1;
    rule.path_prefix = field_text(fields, "path_prefix", TEXT_MAX);
    rule.methods = methods.items;
    rule.n_methods = methods.count;
    rule.ports = ports;
    const json_t *list = field_list(fields, "ports", COUNT(ports)), *port;
    json_array_foreach (list, rule.n_ports, port)
        ports[rule.n_ports] = MIN(MAX(json_integer_value(port), 0), UINT16_MAX + 1);
    if (list && rule.n_ports == 0)
        field_refuse(fields, "ports", "must not be empty; leave it out for the default");
    struct error problem;
    if (fields->err->code == 0 && rule_check(&rule, denies, &problem) < 0)
        error_set(fields->err, problem.code, "%s%s", fields->prefix, problem.message);
    return pb_copy(&rule.base);
}

struct rule_list {
    Berth__Rule **items;
    size_t count;
};
#define AUTO_RULES AUTO(rule_list_done) struct rule_list

static void rule_list_done(struct rule_list *list) {
    while (list->count)
        pb_free(list->items[--list->count]);
    free(list->items);
}

static struct rule_list read_rules(const struct fields *parent, const char *key, size_t max, bool denies) {
    const json_t *list = field_list(parent, key, max), *item;
    struct rule_list rules = {xcalloc(json_array_size(list) + 1, sizeof(void *))};
    json_array_foreach (list, rules.count, item) {
        struct fields fields = fields_item(parent, key, item, rules.count, RULE_FIELDS);
        rules.items[rules.count] = read_rule(&fields, denies);
    }
    return rules;
}

Berth__NetworkPolicy *field_network_policy(const struct fields *fields) {
    (void)field_choice(fields, "version", "v1");
    struct fields egress = fields_nested(fields, "egress", "default_action allow deny");
    AUTO_RULES allow = read_rules(&egress, "allow", RULES_MAX, false);
    AUTO_RULES deny = read_rules(&egress, "deny", RULES_MAX, true);
    AUTO(strings_done) struct strings exemptions = {0};
    field_name_patterns(fields, "tls_interception_exemptions", &exemptions);
    Berth__NetworkPolicy policy = BERTH__NETWORK_POLICY__INIT;
    policy.allow_by_default = field_choice(&egress, "default_action", "deny allow");
    policy.allow = allow.items;
    policy.n_allow = allow.count;
    policy.deny = deny.items;
    policy.n_deny = deny.count;
    policy.interception_exemptions = exemptions.items;
    policy.n_interception_exemptions = exemptions.count;
    if (!fields->object || fields->err->code < 0 || network_policy_check(&policy, fields->err) < 0)
        return NULL;
    return pb_copy(&policy.base);
}

/* ---- The operator's file ---- */

static Berth__RuleSet *read_set(const struct fields *sets, const char *name) {
    AUTO_RULES rules = read_rules(sets, name, OPERATOR_RULES_MAX, false);
    if (!set_name_valid(name))
        field_refuse(sets, name,
                     "must be named by 1 to 64 lower-case letters, digits, \"-\", \"_\" and \".\"");
    for (size_t i = 0; i < rules.count; i++)
        if (*rules.items[i]->set)
            field_refuse(sets, name, "must not name another set");
    Berth__RuleSet set = BERTH__RULE_SET__INIT;
    set.name = (char *)name;
    set.rules = rules.items;
    set.n_rules = rules.count;
    return pb_copy(&set.base);
}

static int read_operator_policy(const json_t *json, struct error *err) {
    struct fields fields = fields_open(json, "default deny sets", err);
    struct fields given = fields_nested(&fields, "default", NETWORK_POLICY_FIELDS);
    struct fields named = {field(&fields, "sets"), "sets.", err};
    AUTO_PB Berth__NetworkPolicy *fallback = field_network_policy(&given);
    AUTO_RULES deny = read_rules(&fields, "deny", OPERATOR_RULES_MAX, true);
    if (named.object && (!json_is_object(named.object) || json_object_size(named.object) > SETS_MAX))
        return error_set(err, -EINVAL, "sets must be an object of at most %d lists", SETS_MAX);

    Berth__RuleSet *sets[SETS_MAX];
    Berth__OperatorPolicy policy = BERTH__OPERATOR_POLICY__INIT;
    policy.fallback = fallback ?: &(Berth__NetworkPolicy)BERTH__NETWORK_POLICY__INIT;
    policy.deny = deny.items;
    policy.n_deny = deny.count;
    policy.sets = sets;
    const char *name;
    json_t *list;
    json_object_foreach ((json_t *)named.object, name, list)
        sets[policy.n_sets++] = read_set(&named, name);
    pb_free(TAKE_AS(limits, pb_copy(&policy.base)));
    while (policy.n_sets)
        pb_free(sets[--policy.n_sets]);
    const Berth__Rule *unknown = rules_find_unknown_set(rulebook_for(NULL));
    return err->code ?: unknown ? error_set(err, -EINVAL, "there is no set \"%s\"", unknown->set) : 0;
}

int operator_policy_load(struct error *err) {
    const char *path = setting_text("gateway.policy_file");
    AUTO_BYTES struct bytes content = {0};
    AUTO_JSON json_t *json = NULL;
    if ((*path && (file_read(path, OPERATOR_FILE_MAX, &content, err) < 0 ||
                   text_check_file(path, content, err) < 0)) ||
        json_read_object(content, &json, err) < 0 || read_operator_policy(json, err) < 0)
        return error_wrap(err, "gateway.policy_file");
    return 0;
}

struct rulebook rulebook_for(const Berth__NetworkPolicy *policy) {
    return (struct rulebook){policy ?: limits->fallback, limits};
}

/* ---- Writing ---- */

static json_t *rule_json(const Berth__Rule *rule) {
#define IF_SET(member) #member, *rule->member ? rule->member : NULL
    json_t *ports = rule->n_ports ? json_array() : NULL;
    for (size_t i = 0; i < rule->n_ports; i++)
        (void)json_array_append_new(ports, json_integer(rule->ports[i]));
    return json_pack("{ss* ss* ss* ss* ss* so* ss* so* ss*}", IF_SET(domain), IF_SET(wildcard_domain),
                     IF_SET(ip), IF_SET(cidr), IF_SET(set), "ports", ports, "protocol",
                     !rule->protocol                   ? NULL
                     : rule->protocol == PROTOCOL(TCP) ? "tcp"
                                                       : "http",
                     "methods", rule->n_methods ? json_texts(rule->methods, rule->n_methods) : NULL,
                     IF_SET(path_prefix));
}

static json_t *rules_json(Berth__Rule *const *rules, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        (void)json_array_append_new(list, rule_json(rules[i]));
    return list;
}

json_t *network_policy_json(const Berth__NetworkPolicy *policy) {
    return json_pack("{s{ss so so} so}", "egress", "default_action",
                     policy->allow_by_default ? "allow" : "deny", "allow",
                     rules_json(policy->allow, policy->n_allow), "deny",
                     rules_json(policy->deny, policy->n_deny), "tls_interception_exemptions",
                     json_texts(policy->interception_exemptions, policy->n_interception_exemptions));
}

/* Where requests to the host are allowed already, it is one for this request alone. */
static json_t *rule_to_add(struct rulebook book, struct question question) {
    const struct host *host = question.host;
    bool tcp = question.way == WAY_TCP, usual = question.port == 80 || question.port == 443;
    bool narrow =
        question.method && rules_decide(book, (struct question){host, question.port, WAY_HTTP}).allowed;
    AUTO_FREE char *path = narrow ? xmemdup(question.path, strcspn(question.path, "?")) : xstrdup("");
    Berth__Rule rule = BERTH__RULE__INIT;
    *(host->is_address ? &rule.ip : &rule.domain) = (char *)host->text;
    rule.ports = &(uint32_t){question.port};
    rule.n_ports = question.way != WAY_LOOKUP && (tcp || !usual || host->is_address);
    rule.protocol = tcp && !host->is_address ? PROTOCOL(TCP) : PROTOCOL(UNSET);
    rule.methods = (char **)&question.method;
    rule.n_methods = narrow && method_valid(question.method);
    rule.path_prefix = strlen(path) < 128 && path_prefix_valid(path) ? path : "";
    return rule_json(&rule);
}

char *verdict_explain(struct rulebook book, struct question question, struct verdict verdict) {
    if (verdict.ground == GROUND_OPERATOR)
        return xstrdup("the operator's deny list covers it");
    if (verdict.ground == GROUND_UNKNOWN_SET)
        return xasprintf("the policy names the set \"%s\", which the operator lacks, so it allows nothing",
                         verdict.rule->set);
    if (verdict.allowed && !verdict.rule)
        return xstrdup("the default action allows it");
    AUTO_JSON json_t *rule = verdict.rule ? rule_json(verdict.rule) : rule_to_add(book, question);
    AUTO_FREE char *text = checked(json_dumps(rule, 0));
    return verdict.rule ? xasprintf("the rule %s %s it", text, verdict.allowed ? "allows" : "denies")
                        : xasprintf("no rule allows it; add %s to egress.allow", text);
}
