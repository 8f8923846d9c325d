/* Network policies, from the bus and as JSON, and the decisions that follow from one that has passed. */
#include "fuzz.h"
#include "network/check.h"
#include "wire.h"
#include "json/network.h"

static Berth__NetworkPolicy *from_json(const json_t *json) {
    struct error err = {0};
    struct fields fields = fields_open(json, NETWORK_POLICY_FIELDS, &err);
    Berth__NetworkPolicy *policy = field_network_policy(&fields);
    assert(policy ? err.code == 0 : err.code < 0 && *err.message);
    return policy;
}

static void decide(const Berth__NetworkPolicy *policy, const Berth__NetworkPolicy *twin, uint8_t choice) {
    static const char *const HOSTS[] = {"example.com", "a.example.com", "192.0.2.1", "2001:db8::1"};
    static const Berth__OperatorPolicy NONE = BERTH__OPERATOR_POLICY__INIT;
    struct host host;
    (void)host_parse(HOSTS[choice & 3], strlen(HOSTS[choice & 3]), &host);
    struct question question = {&host, choice & 4 ? 443 : 80, choice >> 3 & 3};
    if (question.way == WAY_HTTP && choice & 32) {
        question.method = "GET";
        question.path = choice & 64 ? "/a/b?c" : "/a/%2e%2e/b";
    }
    struct rulebook book = {policy, &NONE};
    struct verdict verdict = rules_decide(book, question);
    assert(verdict.allowed == rules_decide((struct rulebook){twin, &NONE}, question).allowed);
    assert(!verdict.allowed || policy->allow_by_default || policy->n_allow);
    free(verdict_explain(book, question, verdict));
    const char *names[2];
    assert(rules_tcp_names(book, question.port, names, COUNT(names)) <= COUNT(names));
    (void)(rules_exempt(book, &host, question.port) + rules_expect_http(book, question.port));
}

/* What the API shows of a policy is accepted again, and decides alike. */
static void use(const Berth__NetworkPolicy *policy, uint8_t choice) {
    AUTO_JSON json_t *shown = checked(network_policy_json(policy));
    AUTO_PB Berth__NetworkPolicy *twin = checked(from_json(shown));
    decide(policy, twin, choice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    uint8_t choice = input_byte(&input);
    AUTO_PB Berth__NetworkPolicy *made = wire_message(&input, &berth__network_policy__descriptor);
    if (made && network_policy_check(made, &(struct error){0}) == 0)
        use(made, choice);

    /* The rest of the input goes over a part of its JSON, whether it has passed or not. */
    AUTO_JSON json_t *shown = made ? network_policy_json(made) : NULL;
    AUTO_FREE char *text = shown ? json_line(shown) : xstrdup("");
    size_t from = input_byte(&input), dropped = input_byte(&input);
    from = MIN(from, strlen(text));
    AUTO_FREE char *changed = xasprintf("%.*s%.*s%s", (int)from, text, (int)input.size,
                                        (const char *)input.data, text + MIN(from + dropped, strlen(text)));
    AUTO_JSON json_t *json = NULL;
    if (json_read_object((struct bytes){(uint8_t *)changed, strlen(changed)}, &json, &(struct error){0}) < 0)
        return 0;
    AUTO_PB Berth__NetworkPolicy *read = from_json(json);
    if (read)
        use(read, choice);
    return 0;
}
