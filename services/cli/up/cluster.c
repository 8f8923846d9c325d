/* berth cluster: the bus credentials of a cluster, or of a stack. It needs nothing running. */
#include <signal.h>

#include "base/clock.h"
#include "bus_users.h"
#include "commands.h"
#include "model/spec.h"
#include "nats.h"

#define CLUSTER_FILE "cluster.json"
#define AUTHORIZATION_FILE "nats-auth.conf"

enum {
    CLUSTER_FORMAT = 1
};

static int write_secret(const char *path, char *given, struct error *err) {
    AUTO_FREE char *text = given;
    return file_replace(path, text, strlen(text), 0600, true, err);
}

/* A cluster's directory has the one thing of a stack that matters here: its secret. */
static int load(struct stack *stack, struct error *err) {
    AUTO(bytes_wipe) struct bytes content = {0};
    AUTO_JSON json_t *file = NULL;
    int r = file_read(IN_STACK(stack, CLUSTER_FILE), 64 * KIB, &content, err);
    if (r == -ENOENT && (r = stack_load(stack, err)) == -ENOENT)
        return error_set(err, r,
                         "%s has no cluster and no stack; make one with `berth cluster init --dir DIR`",
                         stack->dir.text);
    if (r == 0 && stack->joined)
        return error_set(err, -EINVAL, "%s is only a node; name the cluster's directory with --dir",
                         stack->dir.text);
    if (r < 0 || *stack->id.text || (r = json_read_object(content, &file, err)) < 0)
        return r;
    FORMAT(stack->secret.text, "%s", json_member_text(file, "secret"));
    if (json_member_int(file, "format") != CLUSTER_FORMAT || !text_is(stack->secret.text, HEX_DIGITS, 64, 64))
        return error_set(err, -EBADMSG, "%s is damaged, or of a newer Berth", IN_STACK(stack, CLUSTER_FILE));
    return 0;
}

static int write_authorization(const struct stack *stack, struct error *err) {
    char *text = NULL;
    return bus_authorization(stack, &text, err)
               ?: write_secret(IN_STACK(stack, AUTHORIZATION_FILE), text, err);
}

static int init(struct stack *stack, struct error *err) {
    struct sha256 random;
    const char *preset = getenv("BERTH_CLUSTER_SECRET") ?: "";
    random_fill(&random, sizeof random);
    if (*preset && hex_decode(preset, &random, sizeof random) != sizeof random)
        return error_set(
            err, -EINVAL,
            "$BERTH_CLUSTER_SECRET must be 64 lower-case hex digits, as from `openssl rand -hex 32`");
    if (access(IN_STACK(stack, "stack.json"), F_OK) == 0)
        return error_set(err, -EEXIST, "%s holds a stack; name another directory with --dir",
                         stack->dir.text);
    if (access(IN_STACK(stack, CLUSTER_FILE), F_OK) < 0) {
        dir_make_parents(IN_STACK(stack, CLUSTER_FILE));
        if (write_secret(
                IN_STACK(stack, CLUSTER_FILE),
                xasprintf("{\"format\":%d,\"secret\":\"%s\"}\n", CLUSTER_FORMAT, sha256_to_hex(random).text),
                err) < 0)
            return err->code;
    }
    if (load(stack, err) < 0)
        return err->code;
    if (*preset && !streq(preset, stack->secret.text))
        return error_set(
            err, -EEXIST,
            "%s has another secret than $BERTH_CLUSTER_SECRET, and what is stored needs that one",
            stack->dir.text);
    if (write_authorization(stack, err) < 0 ||
        write_secret(IN_STACK(stack, "master.key"),
                     xstrdup(sha256_to_hex(stack_derive(stack, "master key", "1")).text), err) < 0)
        return err->code;
    for (size_t i = 0; i < COUNT(CONTROL_SERVICES); i++)
        if (write_secret(IN_STACK(stack, "%s.creds", CONTROL_SERVICES[i]),
                         bus_user_creds(stack, (struct bus_user){CONTROL_SERVICES[i]}, 0), err) < 0)
            return err->code;
    cli_note(
        "%s has the cluster's secret, its master key, the control plane's credentials and " AUTHORIZATION_FILE,
        stack->dir.text);
    return 0;
}

static int grant_node(const struct stack *stack, const char *node, int64_t expires_at, struct error *err) {
    struct path folder = path_of("%s/nodes/%s", stack->dir.text, node);
    if (dir_make(IN_STACK(stack, "nodes"), 0700, err) < 0 || dir_make(folder.text, 0700, err) < 0 ||
        write_secret(PATH("%s/" GRANT_ID_FILE, folder.text), xasprintf("%s\n", node), err) < 0)
        return err->code;
    for (size_t i = 0; i < COUNT(NODE_SERVICES); i++)
        if (write_secret(PATH("%s/%s.creds", folder.text, NODE_SERVICES[i]),
                         bus_user_creds(stack, (struct bus_user){NODE_SERVICES[i], node}, expires_at),
                         err) < 0)
            return err->code;
    puts(folder.text);
    return 0;
}

static int tell_servers(const struct stack *stack, struct error *err) {
    /* Credentials are dated in seconds, and the next ones must be later than the revocation. */
    (void)sleep(1);
    if (!*stack->id.text) {
        cli_note("copy %s to each NATS server, and have it reload", IN_STACK(stack, AUTHORIZATION_FILE));
        return write_authorization(stack, err);
    }
    AUTO_JSON json_t *status = stack_status(stack);
    size_t index;
    json_t *service;
    if (status && nats_configure(stack, err) < 0)
        return err->code;
    json_array_foreach (json_object_get(status, "services"), index, service)
        if (streq(json_member_text(service, "name"), "nats") && json_member_int(service, "pid") > 0)
            (void)kill((pid_t)json_member_int(service, "pid"), SIGHUP);
    return 0;
}

static int revoke_node(const struct stack *stack, const char *node, struct error *err) {
    for (size_t i = 0; i < COUNT(NODE_SERVICES); i++)
        if (bus_user_revoke(stack, (struct bus_user){NODE_SERVICES[i], node}, err) < 0)
            return err->code;
    return tell_servers(stack, err);
}

static int run(const struct arguments *arguments, struct error *err) {
    char **words = arguments->words.items;
    size_t count = arguments->words.count;
    bool revokes = option(arguments, "revoke");
    struct stack stack;
    int64_t lasts_ms = 0;
    if (!streq(words[0], count == 1   ? "init"
                         : count == 2 ? "node"
                                      : "team") ||
        (count == 1 && !option(arguments, "dir")))
        return refuse_usage(arguments, err);
    if (option(arguments, "expires-in") && !duration_parse(option(arguments, "expires-in"), &lasts_ms))
        return error_set(err, -EINVAL, "--expires-in must be a duration such as 90d");
    if (count > 1 && !node_id_valid(words[count - 1]))
        return error_set(err, -EINVAL, "a %s's name must be 1 to 48 lower-case letters, digits and hyphens",
                         words[0]);
    if (count == 3 && !id_valid(words[1], "org_"))
        return error_set(err, -EINVAL,
                         "name the organization by its id, which starts with org_; `berth org ls` has them");
    if (stack_locate(&stack, option(arguments, "dir"), err) < 0 || (count > 1 && load(&stack, err) < 0))
        return err->code;
    int64_t expires_at = lasts_ms ? clock_now() + lasts_ms * 1000 : 0;
    if (count == 1)
        return init(&stack, err);
    if (count == 2)
        return revokes ? revoke_node(&stack, words[1], err) : grant_node(&stack, words[1], expires_at, err);
    struct bus_user team = {words[1], words[2]};
    if (revokes)
        return bus_user_revoke(&stack, team, err) ?: tell_servers(&stack, err);
    AUTO_FREE char *creds = bus_user_creds(&stack, team, expires_at);
    (void)fputs(creds, stdout);
    return 0;
}

const struct command command_cluster = {
    .name = "cluster",
    .usage = "init --dir DIR | node [OPTION]... NAME | team [OPTION]... ORGANIZATION_ID NAME",
    .summary = "Make a cluster's secrets, and bus credentials for a node or a team",
    .options = {{"dir", 0, "DIR", "The cluster's directory, or a stack's ($BERTH_DIR, or /var/lib/berth)"},
                {"expires-in", 0, "DURATION", "How long the credentials last (for ever)"},
                {"revoke", 0, NULL, "Void those that it has been given instead"}},
    .min_words = 1,
    .max_words = 3,
    .run = run,
};
