/* A Dockerfile's words: quotes, escapes and variables. Pure. */
#pragma once

#include "base/text.h"
#include "json/json.h"

/* At spaces that are not in quotes, in ${...} or escaped. The words keep all of those. */
void words_split(const char *text, char escape, struct strings *out);
/* What follows the "<<" of a word that opens a heredoc; or NULL. */
const char *word_heredoc(const char *word);

struct scope {
    /* An object of strings. */
    const json_t *variables;
    char escape;
    /* As in a heredoc: quotes are text, and only "$" and the escape itself can be escaped. */
    bool verbatim;
};

/* Takes quotes and escapes away, and fills in $NAME, ${NAME} and ${NAME:-WORD} with "-", "+" or "?". NULL on
 * failure. */
char *word_expand(const char *word, struct scope scope, struct error *err);
