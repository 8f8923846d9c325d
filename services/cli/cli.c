#include "cli.h"

#include "base/fs.h"

#include <stdarg.h>

void cli_note(const char *format, ...) {
    char text[2048];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    AUTO_FREE char *safe = text_printable(text);
    (void)fprintf(stderr, "berth: %s\n", safe);
}

static void print_help(const struct command *command) {
    printf("usage: berth %s %s\n\n%s.\n%s", command->name, command->usage, command->summary,
           command->options[0].name ? "\n" : "");
    for (const struct cli_option *o = command->options; o->name; o++) {
        char letter[8] = "", spelling[64];
        if (o->letter)
            FORMAT(letter, "-%c,", o->letter);
        FORMAT(spelling, "%3s --%s %s", letter, o->name, o->value ?: "");
        printf("  %-33s%s\n", spelling, o->help);
    }
}

int refuse_usage(const struct arguments *arguments, struct error *err) {
    return error_set(err, -EINVAL, "usage: berth %s %s", arguments->command->name, arguments->command->usage);
}

int refuse_other_options(const struct arguments *arguments, const char *allowed, struct error *err) {
    for (const struct cli_option *o = arguments->command->options; o->name; o++)
        if (option(arguments, o->name) && !words_have(allowed, o->name))
            return error_set(err, -EINVAL, "%s %s takes no --%s", arguments->command->name,
                             arguments->words.items[0], o->name);
    return 0;
}

static int refuse_option(const struct command *command, const char *name, const char *word,
                         struct error *err) {
    const char *nearest = "help";
    for (const struct cli_option *o = command->options; o->name; o++)
        nearest = text_distance(name, o->name) < text_distance(name, nearest) ? o->name : nearest;
    return error_set(err, -EINVAL, "%s has no option %s; the nearest is --%s", command->name, word, nearest);
}

/* Takes "--name", "--name=value", "--name value", "-x value" or "-xvalue". Returns how many words it used. */
static int take_option(struct arguments *arguments, char **words, struct error *err) {
    const char *word = words[0];
    bool is_long = word[1] == '-';
    AUTO_FREE char *name = is_long ? xmemdup(word + 2, strcspn(word + 2, "=")) : xstrdup(word + 1);
    const struct cli_option *options = arguments->command->options, *o = options;
    while (o->name && !(is_long ? streq(o->name, name) : o->letter == word[1]))
        o++;
    if (!o->name)
        return refuse_option(arguments->command, name, word, err);

    const char *equals = strchr(word, '=');
    const char *attached = is_long ? (equals ? equals + 1 : NULL) : (word[2] ? word + 2 : NULL);
    if (!o->value && attached)
        return error_set(err, -EINVAL, "--%s takes no value", o->name);
    if (o->value && !attached && !words[1])
        return error_set(err, -EINVAL, "--%s needs a value: %s", o->name, o->value);
    const char *value = o->value ? attached ?: words[1] : "";
    if (o->value && !*value && !o->may_be_empty)
        return error_set(err, -EINVAL, "--%s is empty; give it a value, or leave it out", o->name);
    strings_add(&arguments->values[o - options], "%s", value);
    return o->value && !attached ? 2 : 1;
}

/* 1 if help was asked for. */
static int parse(struct arguments *arguments, int count, char **words, struct error *err) {
    const struct command *command = arguments->command;
    bool options_over = false;
    for (int at = 0, used; at < count; at += used) {
        used = 1;
        if (options_over || words[at][0] != '-' || !words[at][1]) {
            strings_add(&arguments->words, "%s", words[at]);
            options_over |= arguments->words.count == command->program_at;
        } else if (streq(words[at], "--")) {
            options_over = true;
        } else if (streq(words[at], "--help") || streq(words[at], "-h")) {
            return 1;
        } else if ((used = take_option(arguments, words + at, err)) < 0) {
            return used;
        }
    }
    if (arguments->words.count < command->min_words || arguments->words.count > command->max_words)
        return refuse_usage(arguments, err);
    size_t own_words = command->program_at ? command->program_at - 1 : arguments->words.count;
    for (size_t i = 0; i < MIN(own_words, arguments->words.count); i++)
        if (!*arguments->words.items[i])
            return error_set(err, -EINVAL, "argument %zu is empty; usage: berth %s %s", i + 1, command->name,
                             command->usage);
    return 0;
}

static void arguments_done(struct arguments *arguments) {
    for (size_t i = 0; i < OPTIONS_MAX; i++)
        strings_done(&arguments->values[i]);
    strings_done(&arguments->words);
}

int cli_run(const struct command *command, int count, char **words) {
    AUTO(arguments_done) struct arguments arguments = {.command = command};
    struct error err;
    int parsed = parse(&arguments, count, words, &err);
    if (parsed > 0) {
        print_help(command);
        return 0;
    }
    int status = parsed < 0 ? parsed : command->run(&arguments, &err);
    if (status >= 0 && fflush(stdout) != 0 && errno != EPIPE)
        status = error_errno(&err, "cannot write the output");
    if (status >= 0)
        return status;
    cli_note("%s", err.message);
    return command->program_at ? EXIT_BERTH_FAILED : parsed < 0 ? EXIT_USAGE : EXIT_FAILURE;
}

const struct strings *option_values(const struct arguments *arguments, const char *name) {
    static const struct strings NONE;
    for (const struct cli_option *o = arguments->command->options; o->name; o++)
        if (streq(o->name, name))
            return &arguments->values[o - arguments->command->options];
    return &NONE;
}

const char *option(const struct arguments *arguments, const char *name) {
    const struct strings *values = option_values(arguments, name);
    return values->count ? values->items[values->count - 1] : NULL;
}

int read_given_file(const char *path, size_t limit, struct bytes *out, struct error *err) {
    AUTO_CLOSE int fd = streq(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    *out = (struct bytes){xcalloc(limit + 2, 1)};
    for (ssize_t got = 1; got > 0 && out->size <= limit; out->size += got)
        if (fd < 0 || (got = read(fd, out->data + out->size, limit + 1 - out->size)) < 0)
            return error_errno(err, "cannot read %s", path);
    return out->size > limit ? error_set(err, -EFBIG, "%s is larger than %zu bytes", path, limit) : 0;
}

void print_json(const json_t *value) {
    (void)json_dumpf(value, stdout, JSON_INDENT(2));
    (void)putchar('\n');
}

void table_add(struct table *table, const char *text) {
    AUTO_FREE char *safe = text_printable(*text ? text : "-");
    strings_add(&table->cells, "%s", safe);
}

static size_t characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void table_print(struct table *table) {
    AUTO_FREE size_t *widths = xcalloc(table->columns, sizeof *widths);
    for (size_t i = 0; i < table->cells.count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], characters(table->cells.items[i]));
    for (size_t i = 0; i < table->cells.count; i++) {
        const char *cell = table->cells.items[i];
        if ((i + 1) % table->columns == 0)
            puts(cell);
        else
            printf("%s%*s", cell, (int)(widths[i % table->columns] - characters(cell) + 2), "");
    }
    strings_done(&table->cells);
}
