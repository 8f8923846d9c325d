/* The commands that look after a stack on this machine. */
#pragma once

#include "cli.h"

extern const struct command command_up, command_down, command_logs, command_status, command_env,
    command_doctor, command_cluster;

/* clang-format off */
#define OPTION_DIR {"dir", 0, "DIR", "The stack's directory ($BERTH_DIR, or /var/lib/berth)"}
#define OPTIONS_OF_SETTINGS                                                      \
    {"config", 0, "FILE", "Read settings from this INI file"},                   \
    {"set", 0, "KEY=VALUE", "Override a setting"},                               \
    {"unset", 0, "KEY", "Forget a remembered setting, or listen, config or join"}
/* clang-format on */
