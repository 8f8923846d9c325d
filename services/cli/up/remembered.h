/*
 * What a stack remembers of the options of `berth up`: --set, --listen, --config and --join.
 *
 * A start acts as if those of the last good start had been typed again, before its own. So leaving an option
 * out changes nothing, and only --unset takes one back. They are in settings.json, which only root can read.
 */
#pragma once

#include "cli.h"
#include "stack.h"

/* Objects of texts, by a setting's key, "config" or "join". Paths are absolute. */
struct start_options {
    /* As the stack has them; on this command line; and what the two come to. */
    json_t *remembered, *given, *merged;
    /* The last good start served TLS, wherever that setting came from. */
    bool had_tls;
};
void start_options_done(struct start_options *options);

/* A directory without a stack, like a stack of a version that had no such file, remembers nothing. */
int start_options_read(const struct stack *stack, const struct arguments *arguments,
                       struct start_options *out, struct error *err);
/* Loads the settings, and says which come from an earlier start. */
int start_options_apply(const struct start_options *options, struct error *err);
/* After that. An address is remembered and a variable is not, which must not take the API's TLS away. */
int start_options_check_tls(const struct start_options *options, struct error *err);
/* Whether a running stack would have to start again to follow them. */
bool start_options_differ(const struct start_options *options, const struct stack *stack);
/* Only once every service has accepted them. */
int start_options_save(const struct start_options *options, const struct stack *stack, struct error *err);

/* What the stack remembers, with null for the value of a secret. The caller frees it. */
int remembered_show(const struct stack *stack, json_t **out, struct error *err);
