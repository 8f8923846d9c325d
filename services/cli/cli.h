/* Commands and their options. */
#pragma once

#include "base/text.h"
#include "json/json.h"

enum {
    EXIT_USAGE = 2,
    /* For commands that exit with a guest program's status, whose own failures must stand apart. */
    EXIT_BERTH_FAILED = 125,
    OPTIONS_MAX = 48,
};

struct cli_option {
    const char *name;
    char letter;
    /* What its value is called; NULL for a flag. */
    const char *value;
    const char *help;
    /* An empty value is otherwise refused: from a variable that is not set, it would act as no option. */
    bool may_be_empty;
};

/* clang-format off */
#define OPTION_JSON {"json", 0, NULL, "Print JSON"}
/* clang-format on */

struct arguments {
    const struct command *command;
    /* By option: each value that it was given. */
    struct strings values[OPTIONS_MAX];
    struct strings words;
};

struct command {
    const char *name, *usage, *summary;
    /* Ends at the first without a name. */
    struct cli_option options[OPTIONS_MAX];
    size_t min_words, max_words;
    /* The word, counted from 1, at which a guest's command line begins and options end; or 0. */
    size_t program_at;
    /* Returns the exit status, or fails. */
    int (*run)(const struct arguments *arguments, struct error *err);
};

int cli_run(const struct command *command, int count, char **words);
/* Fails with the command's usage line. */
int refuse_usage(const struct arguments *arguments, struct error *err);
/* For a command whose first word is a verb: refuses any option but the space-separated `allowed`. */
int refuse_other_options(const struct arguments *arguments, const char *allowed, struct error *err);

/* The last value, "" for a flag, or NULL. */
const char *option(const struct arguments *arguments, const char *name);
const struct strings *option_values(const struct arguments *arguments, const char *name);

/* "berth: ..." on stderr, with control characters escaped. */
void cli_note(const char *format, ...) PRINTF(1, 2);

/* All of a file, a pipe or with "-" stdin, followed by a NUL that `size` leaves out. */
int read_given_file(const char *path, size_t limit, struct bytes *out, struct error *err);

void print_json(const json_t *value);

/* Columns that fit their widest cell. Cells are added row by row. */
struct table {
    size_t columns;
    struct strings cells;
};
void table_add(struct table *table, const char *text);
/* Prints it and releases it. */
void table_print(struct table *table);
