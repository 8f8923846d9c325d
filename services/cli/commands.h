/* The commands that call the API. */
#pragma once

#include "cli.h"
#include "client.h"

extern const struct command command_create, command_ls, command_inspect, command_rm;
extern const struct command command_run, command_exec, command_shell;
extern const struct command command_cp, command_port_forward, command_port, command_ps, command_stats;

/* clang-format off */
#define OPTION_ENV {"env", 'e', "NAME[=VALUE]", "Set a variable; without a value, to the one it has here"}
#define OPTIONS_OF_A_SANDBOX                                                     \
    {"template", 't', "NAME", "The template (base)"},                            \
    {"name", 0, "NAME", "A name to call it by"},                                 \
    {"vcpu", 0, "COUNT", "Virtual CPUs (1)"},                                    \
    {"memory", 0, "SIZE", "Memory in MiB, or as 2G (512)"},                      \
    {"disk", 0, "SIZE", "Disk in MiB, or as 20G (4096)"},                        \
    {"metadata", 'm', "KEY=VALUE", "Attach a label"},                            \
    {"require-kvm", 0, NULL, "Refuse to run under software emulation"},          \
    OPTION_ENV
/* clang-format on */

/* From OPTIONS_OF_A_SANDBOX. `id` is set as soon as the sandbox exists, even if it then fails. */
int sandbox_create(const struct arguments *arguments, struct id *id, struct error *err);
int sandbox_delete(const struct id *id, struct error *err);

/* Sets a string member, unless `text` is NULL. JSON carries only UTF-8. */
int set_text(json_t *object, const char *key, const char *text, struct error *err);
/* Sets `key` to an object of that option's NAME=VALUE values. */
int set_pairs(json_t *object, const char *key, const struct arguments *arguments, struct error *err);
