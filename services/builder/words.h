/* A Dockerfile's words: quotes, escapes and variables. Pure. */
#pragma once

#include "base/text.h"
#include "json/json.h"

/* At spaces that are not in quotes, in ${...}, in ((...)) or escaped, and do not follow the "<<" of a
 * heredoc. The words keep all of those. */
void words_split(const char *text, char escape, struct strings *out);
/* What follows the "<<" of a word that opens a heredoc; or NULL. */
const char *word_heredoc(const char *word);

enum quoting {
    /* As in a shell. */
    QUOTING_SHELL,
    /* As BuildKit reads a heredoc: quotes are text, and any character can be escaped. */
    QUOTING_HEREDOC,
    /* Quotes are text, and only "$" and the escape itself can be escaped. */
    QUOTING_NONE,
};

struct scope {
    /* An object of strings. */
    const json_t *variables;
    char escape;
    enum quoting quoting;
};

/*
 * Takes quotes and escapes away, and fills in $NAME and ${NAME}. After NAME may follow "-", "+" or "?" and a
 * word, with or without ":" before; "#", "##", "%" or "%%" and a pattern; or "/" or "//", a pattern, "/" and
 * a word. NULL on failure.
 */
char *word_expand(const char *word, struct scope scope, struct error *err);
