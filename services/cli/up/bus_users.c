#include "bus_users.h"

#include "base/clock.h"
#include "base/text.h"
#include "nats_jwt.h"
#include "subjects.h"

#define JETSTREAM_ACK "$JS.ACK.%s.%s.>"
#define CONSUMER_API ".CONSUMER.%s." STREAM_EVENTS ".%s"
#define JETSTREAM_CONSUMER SUBJECT_TEAM_API CONSUMER_API
#define REVOKED_FILE "revoked.json"

enum {
    REVOKED_FORMAT = 1
};

const char *const NODE_SERVICES[] = {"node", "volume", "gateway"}, *const CONTROL_SERVICES[] = {
                                                                       "edge", "scheduler", "credential"};

struct rights {
    struct strings publish, subscribe;
};

static void rights_done(struct rights *rights) {
    strings_done(&rights->publish);
    strings_done(&rights->subscribe);
}

static void may_answer(struct strings *publish, const char *service) {
    strings_add(publish, SUBJECT_ANSWER, PATH(SUBJECT_INBOX, service, "*"), "*");
}

static void control_rights(const char *service, struct strings *publish, struct strings *subscribe) {
    strings_add(subscribe, SUBJECT_INBOX, service, ">");
    if (streq(service, "edge")) {
        strings_add(publish, SUBJECT_COMMAND, "*");
        strings_add(publish, SUBJECT_RELAY, "*");
        strings_add(publish, SUBJECT_LIVENESS, "*");
        strings_add(publish, SUBJECT_EGRESS_FLUSH, "*");
        strings_add(publish, SUBJECT_MANAGE, "*");
        strings_add(publish, SUBJECT_NUDGE, "*");
        strings_add(publish, SUBJECT_ROOT);
        strings_add(subscribe, SUBJECT_NUDGE, "*");
        strings_add(subscribe, SUBJECT_REPLY, "*", "*");
        strings_add(subscribe, SUBJECT_EVENT, "*", "*");
    } else if (streq(service, "scheduler")) {
        strings_add_words(publish, "$JS.API.> " SUBJECT_OTHER_ACCOUNT "> " SUBJECT_COLLECT);
        strings_add(subscribe, SUBJECT_TEAM_CONSUMER, "*", "*");
        strings_add(publish, JETSTREAM_ACK, STREAM_COMMANDS, "*");
        strings_add(publish, JETSTREAM_ACK, STREAM_REPORTS, "*");
        strings_add(publish, SUBJECT_ASSIGN, "*");
        strings_add(publish, SUBJECT_EVENT, "*", "*");
        strings_add(publish, SUBJECT_REPLY, "*", "*");
        may_answer(publish, "node.*");
        may_answer(publish, "gateway.*");
        strings_add_words(subscribe, SUBJECT_DELIVER_COMMANDS " " SUBJECT_DELIVER_REPORTS);
        strings_add(subscribe, SUBJECT_HEARTBEAT, "*");
        strings_add(subscribe, SUBJECT_EGRESS, "*");
    } else {
        strings_add(publish, SUBJECT_STALE, "*");
        may_answer(publish, "edge");
        for (size_t i = 0; i < COUNT(NODE_SERVICES); i++)
            may_answer(publish, PATH("%s.*", NODE_SERVICES[i]));
        strings_add(publish, SUBJECT_WAITING ".*.*", PATH(SUBJECT_INBOX, "volume.*", "*"));
        strings_add(subscribe, SUBJECT_UNWRAP, "*");
        strings_add(subscribe, SUBJECT_CERTIFY, "*");
        strings_add(subscribe, SUBJECT_ROOT);
        strings_add(subscribe, SUBJECT_MANAGE, "*");
        strings_add(subscribe, SUBJECT_BINDINGS, "*");
        strings_add(subscribe, SUBJECT_LEASE, "*");
    }
}

static void node_rights(const char *service, const char *node, struct strings *publish,
                        struct strings *subscribe) {
    strings_add(subscribe, SUBJECT_INBOX ".>", service, node);
    if (streq(service, "gateway")) {
        strings_add(publish, SUBJECT_CERTIFY, node);
        strings_add(publish, SUBJECT_BINDINGS, node);
        strings_add(publish, SUBJECT_LEASE, node);
        strings_add(publish, SUBJECT_EGRESS, node);
        may_answer(publish, "credential");
        may_answer(publish, "edge");
        strings_add(subscribe, SUBJECT_STALE, node);
        strings_add(subscribe, SUBJECT_EGRESS_FLUSH, node);
    } else if (streq(service, "node")) {
        strings_add(publish, JETSTREAM_ACK, STREAM_ASSIGNMENTS, node);
        strings_add(publish, SUBJECT_REPORT, node);
        strings_add(publish, SUBJECT_HEARTBEAT, node);
        strings_add(publish, SUBJECT_VOLUME, node);
        strings_add(publish, SUBJECT_UNWRAP, node);
        strings_add(publish, SUBJECT_ROOT);
        strings_add(publish, SUBJECT_PACKETS, PATH(SUBJECT_INBOX, "edge", "*"), node);
        may_answer(publish, "edge");
        strings_add(subscribe, SUBJECT_LIVENESS, node);
        strings_add(subscribe, SUBJECT_DELIVER_NODE, node);
        strings_add(subscribe, SUBJECT_RELAY, node);
    } else {
        strings_add(publish, SUBJECT_UNWRAP, node);
        may_answer(publish, PATH("node.%s", node));
        may_answer(publish, "scheduler");
        strings_add(subscribe, SUBJECT_VOLUME, node);
        /* Only as one of the group, so that it cannot take every request. */
        strings_add(subscribe, SUBJECT_COLLECT " volume");
    }
}

/* One durable consumer. The server checks that a create's filter is the one in its subject. */
static void team_rights(const char *organization, const char *team, struct strings *publish,
                        struct strings *subscribe) {
    struct path consumer = path_of("%s-%s", organization, team);
    strings_add(publish, SUBJECT_COMMAND, organization);
    strings_add(publish, SUBJECT_TEAM_CONSUMER, consumer.text, organization);
    strings_add(publish, JETSTREAM_CONSUMER, "INFO", consumer.text);
    strings_add(publish, JETSTREAM_CONSUMER, "MSG.NEXT", consumer.text);
    strings_add(publish, JETSTREAM_ACK, STREAM_EVENTS, consumer.text);
    strings_add(subscribe, SUBJECT_INBOX, organization, ">");
    strings_add(subscribe, SUBJECT_REPLY, organization, "*");
    strings_add(subscribe, SUBJECT_EVENT, organization, "*");
}

static struct nkey key_of(const struct stack *stack, enum nkey_kind kind, const char *name) {
    return nkey_from_seed(kind, stack_derive(stack, kind == NKEY_USER ? "bus user" : "bus", name));
}

static struct path name_of(struct bus_user user) {
    return path_of("%s%s%s", user.kind, user.name ? "." : "", user.name ?: "");
}

static json_t *allow(const struct strings *subjects) {
    return json_pack("{so}", "allow", json_texts(subjects->items, subjects->count));
}

char *bus_user_creds(const struct stack *stack, struct bus_user user, int64_t expires_at) {
    AUTO(rights_done) struct rights rights = {0};
    bool is_team = skip_prefix(user.kind, "org_");
    if (!user.name)
        control_rights(user.kind, &rights.publish, &rights.subscribe);
    else
        (is_team ? team_rights : node_rights)(user.kind, user.name, &rights.publish, &rights.subscribe);
    struct nkey account = key_of(stack, NKEY_ACCOUNT, is_team ? "teams" : "account"),
                key = key_of(stack, NKEY_USER, name_of(user).text);
    AUTO_FREE char *jwt =
        nats_jwt(&account, &key, name_of(user).text, expires_at,
                 json_pack("{so so si si si}", "pub", allow(&rights.publish), "sub", allow(&rights.subscribe),
                           "subs", -1, "data", -1, "payload", -1));
    return nats_creds(jwt, &key);
}

/* An object of public keys, each with the second up to which its credentials are void. */
static int read_revoked(const struct stack *stack, json_t **out, struct error *err) {
    AUTO_BYTES struct bytes content = {0};
    AUTO_JSON json_t *file = NULL;
    int r = file_read(IN_STACK(stack, REVOKED_FILE), MIB, &content, err);
    if ((r < 0 && r != -ENOENT) || json_read_object(content, &file, err) < 0)
        return error_wrap(err, "%s", IN_STACK(stack, REVOKED_FILE));
    if (json_member_int(file, "format") > REVOKED_FORMAT)
        return error_set(err, -EPROTO, "%s was written by a newer Berth", IN_STACK(stack, REVOKED_FILE));
    *out = json_incref(json_object_get(file, "users")) ?: json_object();
    return 0;
}

int bus_user_revoke(const struct stack *stack, struct bus_user user, struct error *err) {
    AUTO_JSON json_t *users = NULL;
    if (read_revoked(stack, &users, err) < 0)
        return err->code;
    (void)json_object_set_new(users, key_of(stack, NKEY_USER, name_of(user).text).public_text,
                              json_integer(clock_now() / 1000000));
    AUTO_JSON json_t *file = json_pack("{si sO}", "format", REVOKED_FORMAT, "users", users);
    AUTO_FREE char *text = json_line(file);
    return file_replace(IN_STACK(stack, REVOKED_FILE), text, strlen(text), 0600, true, err);
}

/*
 * The server answers to any reply subject, past the asker's permissions, and its own API obeys such an
 * answer. So teams have an account without JetStream, into which only these are let. None of them destroys
 * anything.
 */
static void share_with_teams(const struct nkey *account, json_t *exports, json_t *imports) {
#define SHARED_API(verb, rest)                                                                               \
    {PATH("$JS.API" CONSUMER_API, verb, rest), "service", PATH(JETSTREAM_CONSUMER, verb, rest)}
    const struct {
        const char *subject, *type, *local;
    } shared[] = {{PATH(SUBJECT_COMMAND, "*"), "service"},
                  {PATH(JETSTREAM_ACK, STREAM_EVENTS, "*"), "service"},
                  {PATH(SUBJECT_TEAM_CONSUMER, "*", "*"), "service"},
                  SHARED_API("INFO", "*"),
                  SHARED_API("MSG.NEXT", "*"),
                  {PATH(SUBJECT_REPLY, "*", "*"), "stream"},
                  {PATH(SUBJECT_EVENT, "*", "*"), "stream"}};
    for (size_t i = 0; i < COUNT(shared); i++) {
        (void)json_array_append_new(
            exports, json_pack("{ss ss ss*}", "subject", shared[i].subject, "type", shared[i].type,
                               "response_type", strstr(shared[i].subject, ".NEXT.") ? "Stream" : NULL));
        (void)json_array_append_new(imports, json_pack("{ss ss ss ss*}", "subject", shared[i].subject, "type",
                                                       shared[i].type, "account", account->public_text,
                                                       "local_subject", shared[i].local));
    }
}

/* A limit that is left out is zero. */
static json_t *unlimited(const char *more) {
    AUTO(strings_done) struct strings names = {0};
    json_t *limits = json_pack("{sb}", "wildcards", true);
    strings_add_words(&names, PATH("subs data payload conn %s", more));
    for (size_t i = 0; i < names.count; i++)
        (void)json_object_set_new(limits, names.items[i], json_integer(-1));
    return limits;
}

int bus_authorization(const struct stack *stack, char **out, struct error *err) {
    AUTO_JSON json_t *revoked = NULL;
    if (read_revoked(stack, &revoked, err) < 0)
        return err->code;
    struct nkey operator_key = key_of(stack, NKEY_OPERATOR, "operator"),
                system = key_of(stack, NKEY_ACCOUNT, "system"),
                account = key_of(stack, NKEY_ACCOUNT, "account"),
                teams = key_of(stack, NKEY_ACCOUNT, "teams");
    json_t *exports = json_array(), *imports = json_array();
    share_with_teams(&account, exports, imports);
    AUTO_FREE char *operator_jwt = nats_jwt(&operator_key, &operator_key, "berth", 0, json_object());
    AUTO_FREE char *system_jwt = nats_jwt(&operator_key, &system, "system", 0, json_object());
    AUTO_FREE char *account_jwt =
        nats_jwt(&operator_key, &account, "berth", 0,
                 json_pack("{so so sO}", "limits", unlimited("exports disk_storage streams consumer"),
                           "exports", exports, "revocations", revoked));
    AUTO_FREE char *teams_jwt = nats_jwt(
        &operator_key, &teams, "teams", 0,
        json_pack("{so so sO}", "limits", unlimited("imports"), "imports", imports, "revocations", revoked));
    *out = xasprintf(
        "operator: \"%s\"\nsystem_account: \"%s\"\nresolver: MEMORY\nresolver_preload { %s: \"%s\", %s: \"%s\", %s: \"%s\" }\n",
        operator_jwt, system.public_text, system.public_text, system_jwt, account.public_text, account_jwt,
        teams.public_text, teams_jwt);
    return 0;
}
