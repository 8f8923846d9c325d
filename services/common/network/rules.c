#include "network/rules.h"

#include "base/text.h"
#include "network/path.h"

typedef bool test_fn(const Berth__Rule *rule, void *ctx);

static const Berth__RuleSet *find_set(struct rulebook book, const char *name) {
    for (size_t i = 0; i < book.limits->n_sets; i++)
        if (streq(book.limits->sets[i]->name, name))
            return book.limits->sets[i];
    return NULL;
}

/* The first rule that passes the test, with sets in the place of their names. Sets hold no sets. */
static const Berth__Rule *find(struct rulebook book, Berth__Rule *const *rules, size_t count, test_fn *test,
                               void *ctx) {
    for (size_t i = 0; i < count; i++) {
        const Berth__RuleSet *set = *rules[i]->set ? find_set(book, rules[i]->set) : NULL;
        for (size_t j = 0; set && j < set->n_rules; j++)
            if (test(set->rules[j], ctx))
                return set->rules[j];
        if (!set && test(rules[i], ctx))
            return rules[i];
    }
    return NULL;
}
#define FIND(book, owner, list, test, ctx) find(book, (book).owner->list, (book).owner->n_##list, test, ctx)

static bool is_by_name(const Berth__Rule *rule) {
    return *rule->domain || *rule->wildcard_domain;
}

static bool is_about_requests(const Berth__Rule *rule) {
    return rule->n_methods || *rule->path_prefix;
}

static bool covers_host(const Berth__Rule *rule, const struct host *host) {
    struct cidr range;
    if (is_by_name(rule))
        return host_matches(host, *rule->domain ? rule->domain : rule->wildcard_domain);
    return host->is_address && cidr_parse(*rule->ip ? rule->ip : rule->cidr, &range) &&
           cidr_contains(range, host->address);
}

static bool lists_port(const Berth__Rule *rule, int port) {
    for (size_t i = 0; i < rule->n_ports; i++)
        if (rule->ports[i] == (uint32_t)port)
            return true;
    return false;
}

static bool covers_method(const Berth__Rule *rule, const char *method) {
    for (size_t i = 0; i < rule->n_methods; i++)
        if (strcasecmp(rule->methods[i], method) == 0)
            return true;
    return rule->n_methods == 0;
}

static bool grants_tcp(const Berth__Rule *rule) {
    return rule->protocol ? rule->protocol == PROTOCOL(TCP) : !is_by_name(rule) && !is_about_requests(rule);
}

static bool grants_port(const Berth__Rule *rule, int port) {
    return rule->n_ports ? lists_port(rule, port) : grants_tcp(rule) || port == 80 || port == 443;
}

static bool allows(const Berth__Rule *rule, void *arg) {
    const struct question *question = arg;
    if (!covers_host(rule, question->host) ||
        (question->way != WAY_LOOKUP && !grants_port(rule, question->port)))
        return false;
    if (question->way == WAY_TCP)
        return grants_tcp(rule);
    if (question->way == WAY_SEALED)
        return !is_about_requests(rule);
    return !question->method ||
           (covers_method(rule, question->method) &&
            (!*rule->path_prefix || path_surely_under(question->path, rule->path_prefix)));
}

static bool denies(const Berth__Rule *rule, void *arg) {
    const struct question *question = arg;
    if (!covers_host(rule, question->host))
        return false;
    if (question->way == WAY_LOOKUP)
        return !rule->n_ports && !rule->protocol && !is_about_requests(rule);
    if (rule->n_ports && !lists_port(rule, question->port))
        return false;
    /* What the gateway cannot read could be any request. */
    if (question->way != WAY_HTTP)
        return true;
    /* An address is screened before there is a request, and a set may bring any rule here. */
    if (rule->protocol == PROTOCOL(TCP) || !is_about_requests(rule) || !is_by_name(rule))
        return rule->protocol != PROTOCOL(TCP);
    return question->method && covers_method(rule, question->method) &&
           (!*rule->path_prefix || path_possibly_under(question->path, rule->path_prefix));
}

/* find() shows a test only those sets that it does not know. */
static bool is_set(const Berth__Rule *rule, void *unused) {
    return *rule->set;
}

const Berth__Rule *rules_find_unknown_set(struct rulebook book) {
    return FIND(book, policy, allow, is_set, NULL) ?: FIND(book, policy, deny, is_set, NULL)
                                                   ?: FIND(book, limits, deny, is_set, NULL);
}

struct verdict rules_screen(struct rulebook book, struct question question) {
    const Berth__Rule *rule;
    if ((rule = rules_find_unknown_set(book)))
        return (struct verdict){false, GROUND_UNKNOWN_SET, rule};
    if ((rule = FIND(book, limits, deny, denies, &question)))
        return (struct verdict){false, GROUND_OPERATOR, rule};
    if ((rule = FIND(book, policy, deny, denies, &question)))
        return (struct verdict){false, GROUND_RULE, rule};
    return (struct verdict){true, GROUND_DEFAULT};
}

struct verdict rules_decide(struct rulebook book, struct question question) {
    struct verdict screened = rules_screen(book, question);
    if (!screened.allowed)
        return screened;
    const Berth__Rule *rule = FIND(book, policy, allow, allows, &question);
    bool open = book.policy->allow_by_default &&
                (!question.host->is_address || address_is_public(question.host->address));
    return (struct verdict){rule || open, rule ? GROUND_RULE : GROUND_DEFAULT, rule};
}

struct host rules_lookup_subject(struct rulebook book, const struct host *name, enum dns_type type) {
    /* A closed list, since a label of the guest's own choice would carry its data to a name server. */
    static const char *const SERVICES[] = {"_mongodb._tcp.",
                                           "_mysqlx._tcp.",
                                           "_mysql._tcp.",
                                           "_couchbase._tcp.",
                                           "_couchbases._tcp.",
                                           "_etcd-client._tcp.",
                                           "_etcd-client-ssl._tcp.",
                                           "_ldap._tcp.",
                                           "_ldaps._tcp.",
                                           "_kerberos._tcp.",
                                           "_xmpp-client._tcp.",
                                           "_xmpps-client._tcp.",
                                           "_sip._tcp.",
                                           "_sips._tcp.",
                                           "_imaps._tcp.",
                                           "_submission._tcp.",
                                           "_submissions._tcp.",
                                           "_http._tcp.",
                                           "_https._tcp."};
    if (type != DNS_TYPE_SRV || rules_decide(book, (struct question){name, 0, WAY_LOOKUP}).rule)
        return *name;
    for (size_t i = 0; i < COUNT(SERVICES); i++) {
        const char *rest = skip_prefix(name->text, SERVICES[i]);
        struct host host;
        if (rest && host_parse(rest, strlen(rest), &host) && !host.is_address)
            return host;
    }
    return *name;
}

bool rules_exempt(struct rulebook book, const struct host *host, int port) {
    for (size_t i = 0; i < book.policy->n_interception_exemptions; i++)
        if (host_matches(host, book.policy->interception_exemptions[i]))
            return rules_decide(book, (struct question){host, port, WAY_SEALED}).allowed;
    return false;
}

struct gathering {
    int port;
    const char **names;
    size_t count, room;
};

static bool gather(const Berth__Rule *rule, void *arg) {
    struct gathering *gathering = arg;
    if (*rule->domain && grants_tcp(rule) && grants_port(rule, gathering->port))
        gathering->names[gathering->count++] = rule->domain;
    return gathering->count == gathering->room;
}

size_t rules_tcp_names(struct rulebook book, int port, const char **names, size_t room) {
    struct gathering gathering = {port, names, 0, room};
    (void)FIND(book, policy, allow, gather, &gathering);
    return gathering.count;
}

static bool serves_http(const Berth__Rule *rule, void *port) {
    return !grants_tcp(rule) && grants_port(rule, *(int *)port);
}

bool rules_expect_http(struct rulebook book, int port) {
    return FIND(book, policy, allow, serves_http, &port);
}
