/* The commands that call the API. */
#pragma once

#include "cli.h"
#include "client/client.h"
#include "logins.h"

extern const struct command command_create, command_ls, command_inspect, command_rm;
extern const struct command command_pause, command_suspend, command_wake, command_stop, command_fork,
    command_update;
extern const struct command command_snapshot, command_snapshots, command_rollback, command_events,
    command_network;
extern const struct command command_credential, command_encryption_key, command_template;
extern const struct command command_org, command_project, command_key, command_audit, command_node,
    command_store;
extern const struct command command_run, command_exec, command_shell;
extern const struct command command_cp, command_port_forward, command_port, command_ps, command_stats;

/* clang-format off */
#define OPTION_ENV {"env", 'e', "NAME[=VALUE]", "Set a variable; without a value, to the one it has here"}, \
    {"env-file", 0, "FILE", "Set those of a file of NAME=VALUE lines; --env wins"}
#define OPTIONS_OF_A_SIZE                                                        \
    {"vcpu", 0, "COUNT", "Virtual CPUs (1)"},                                    \
    {"memory", 0, "SIZE", "Memory in MiB, or as 2G (512)"},                      \
    {"disk", 0, "SIZE", "Disk in MiB, or as 20G (4096)"}
#define OPTIONS_OF_A_POLICY                                                      \
    {"idle-timeout", 0, "DURATION", "Act after this long unused; 0s is never (6h)"}, \
    {"idle-action", 0, "ACTION", "suspend, pause or delete (suspend)"},          \
    {"auto-wake", 0, "true|false", "Wake it for a command, file or port (true)"}, \
    {"ttl", 0, "DURATION", "Act after this long, used or not; 0s is never"},     \
    {"ttl-action", 0, "ACTION", "delete, suspend or stop (delete)"},             \
    {"ttl-scope", 0, "SPAN", "life, or run to count from each wake (life)"},     \
    {"on-crash", 0, "ACTION", "reboot, or resume from a full snapshot (reboot)"}, \
    {"disk-interval", 0, "DURATION", "Between rolling disk snapshots (5m)"},     \
    {"full-interval", 0, "DURATION", "Between rolling full snapshots (30m)"},    \
    {"durable-interval", 0, "DURATION", "Between snapshots to the object store (15m with S3)"}
#define OPTIONS_OF_A_NETWORK                                                     \
    {"allow", 0, "HOST", "Let it reach HOST, *.DOMAIN, a URL, tcp://HOST:PORT, a range or @SET"}, \
    {"allow-all", 0, NULL, "Let it reach every public host"},                    \
    {"network-policy", 0, "FILE", "Start from this policy, in JSON; - is stdin"}
#define OPTION_QUEUE_TIMEOUT {"queue-timeout", 0, "DURATION", "Wait this long for room"}
#define OPTION_BOOT {"boot", 0, NULL, "Boot the snapshot's disk, and leave its memory"}
#define OPTIONS_OF_A_SANDBOX                                                     \
    {"template", 't', "NAME", "The template (base), or an image"},               \
    OPTIONS_OF_A_PULL,                                                           \
    {"start", 0, NULL, "Run an image's ENTRYPOINT and CMD"},                     \
    {"snapshot", 's', "SNAPSHOT", "Start from this snapshot instead"},           \
    OPTION_BOOT,                                                                 \
    {"name", 0, "NAME", "A name to call it by"},                                 \
    OPTIONS_OF_A_SIZE,                                                           \
    {"metadata", 'm', "KEY=VALUE", "Attach a label"},                            \
    {"require-kvm", 0, NULL, "Refuse to run under software emulation"},          \
    OPTION_QUEUE_TIMEOUT,                                                        \
    OPTION_ENV,                                                                  \
    {"credential", 'c', "NAME", "Have the gateway add this credential"},         \
    OPTIONS_OF_A_NETWORK,                                                        \
    OPTIONS_OF_A_POLICY
/* clang-format on */

/* Asks for one from OPTIONS_OF_A_SANDBOX; `lease` may be NULL. The caller frees *accepted. */
int sandbox_request(const struct arguments *arguments, const char *lease, json_t **accepted,
                    struct error *err);
/* Waits until it runs, and shows the pull of its image. */
int sandbox_await(json_t *accepted, struct error *err);
int sandbox_delete(const struct id *id, struct error *err);

/* POSTs that verb, and waits for its operation, which the caller frees. */
int sandbox_operate(const char *reference, const char *verb, const json_t *body, json_t **operation,
                    struct error *err);

/* Sets *out to an object with an `id`. */
typedef int word_fn(const struct arguments *arguments, const char *word, json_t **out, struct error *err);
/* Acts on each word, whatever became of the others, and prints the results. Returns the exit status. */
int for_each_word(const struct arguments *arguments, word_fn *act, struct error *err);

/* Sets `resources`, from OPTIONS_OF_A_SIZE. */
int set_resources(json_t *body, const struct arguments *arguments, struct error *err);
/* Sets the members that OPTIONS_OF_A_SIZE and OPTIONS_OF_A_POLICY stand for. */
int set_settings(json_t *body, const struct arguments *arguments, struct error *err);
/* Sets a string member, unless `text` is NULL. JSON carries only UTF-8. */
int set_text(json_t *object, const char *key, const char *text, struct error *err);
/* Each of the space-separated options sets the member of its name, with "_" for "-". */
int set_texts(json_t *object, const char *names, const struct arguments *arguments, struct error *err);
/* Sets `key` to an object of that option's NAME=VALUE values. */
int set_pairs(json_t *object, const char *key, const struct arguments *arguments, struct error *err);

/* From OPTIONS_OF_A_NETWORK. Without any of them *out is left as it is. */
int policy_from_options(const struct arguments *arguments, json_t **out, struct error *err);
/* Says which hosts the sandbox has been refused, if any. */
void note_refusals(const struct id *sandbox);
