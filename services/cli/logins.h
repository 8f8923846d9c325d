/* Logins for registries, from Docker's config and its credential helpers. */
#pragma once

#include "cli.h"

/* clang-format off */
#define OPTIONS_OF_A_PULL                                                                    \
    {"pull", 0, "WHEN", "Fetch an image: if missing, always if its tag has moved, or never"}, \
    {"auth-file", 0, "FILE", "Logins for registries (Docker's own config)"},                 \
    {"plain-http", 0, "HOST", "Speak to this registry without TLS"}
/* clang-format on */

/*
 * Sets `pull` and `registries` from those options. Of Docker's config, only the logins are taken that may be
 * needed: those of the default registry and of the hosts that `text`, such as a Dockerfile, mentions.
 */
int set_pull_options(json_t *body, const struct arguments *arguments, const char *text, struct error *err);
/* The same for one name. A template needs no login, and nor does an image that is not to be fetched. */
int set_pull_options_for(json_t *body, const struct arguments *arguments, const char *name, bool always,
                         struct error *err);
