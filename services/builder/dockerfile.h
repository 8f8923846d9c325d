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
    VERB_ENV,
    VERB_ARG,
    VERB_WORKDIR,
    VERB_USER,
    VERB_CMD,
    VERB_ENTRYPOINT,
    VERB_SHELL,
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
    /* Each "NAME=VALUE" or "NAME", without its dashes. */
    struct strings flags;
    /* What follows those, on one line. */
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
void dockerfile_done(struct dockerfile *dockerfile);

/* The flag's value, "" if it has none, or NULL. */
const char *instruction_flag(const struct instruction *instruction, const char *name);
/* False unless its text is a JSON list of strings. */
bool instruction_list(const struct instruction *instruction, struct strings *out);
