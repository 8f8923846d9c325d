/* Reads a Dockerfile into instructions. Pure. */
#pragma once

#include "base/text.h"

enum {
    DOCKERFILE_MAX = 1 << 20
};

enum verb {
    VERB_FROM,
    VERB_RUN,
    VERB_COPY,
    VERB_ADD,
    VERB_ENV,
    VERB_ARG,
    VERB_WORKDIR,
    VERB_USER,
    VERB_CMD,
    VERB_ENTRYPOINT,
    VERB_SHELL,
    VERB_ONBUILD,
    /* It has no meaning for a sandbox. */
    VERB_IDLE,
};

struct heredoc {
    char *name, *body;
    /* Its name was not in quotes. */
    bool expands;
};

struct instruction {
    enum verb verb;
    const char *name;
    /* Where it begins. */
    int line;
    /* Each "NAME=VALUE" or "NAME", without its dashes and quotes. */
    struct strings flags;
    /* What follows those, on one line. Of an ONBUILD it is a whole instruction, with the lines of its
     * heredocs. */
    char *text;
    /* In their order. `raw` is all their lines as they stood, with those that end them. */
    struct heredoc *heredocs;
    size_t heredoc_count;
    char *raw;
};

/* Starts out zeroed. */
struct dockerfile {
    struct instruction *instructions;
    size_t count;
    char escape;
};

/* Whatever is not supported is refused here, with its line. There is a FROM, and only ARG comes before it. */
int dockerfile_parse(struct bytes text, struct dockerfile *out, struct error *err);
/* The text of an ONBUILD, which gives one instruction. */
int dockerfile_parse_trigger(const char *text, struct dockerfile *out, struct error *err);
void dockerfile_done(struct dockerfile *dockerfile);

/* Whether the value of a --platform means linux/amd64, of any variant. */
bool platform_runs_here(const char *platform);

/* The flag's value, "" if it has none, or NULL. */
const char *instruction_flag(const struct instruction *instruction, const char *name);
/* Of a flag that is true or false. */
bool instruction_switch(const struct instruction *instruction, const char *name, bool fallback);
/* Adds the values of a flag that may be repeated. */
void instruction_flags(const struct instruction *instruction, const char *name, struct strings *out);
/* False unless its text is a JSON list of strings. */
bool instruction_list(const struct instruction *instruction, struct strings *out);
