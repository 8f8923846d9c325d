#include "dockerfile.h"

#include "base/loop.h"
#include "words.h"
#include "json/json.h"

enum {
    INSTRUCTIONS_MAX = 10000,
    HEREDOCS_MAX = 64
};

static const struct {
    const char *name;
    enum verb verb;
    /* Between spaces. */
    const char *flags;
} VERBS[] = {
    {"FROM", VERB_FROM, " platform "},
    {"RUN", VERB_RUN, " mount "},
    {"COPY", VERB_COPY, " from chown chmod link "},
    {"ENV", VERB_ENV},
    {"ARG", VERB_ARG},
    {"WORKDIR", VERB_WORKDIR},
    {"USER", VERB_USER},
    {"CMD", VERB_CMD},
    {"ENTRYPOINT", VERB_ENTRYPOINT},
    {"SHELL", VERB_SHELL},
    {"EXPOSE", VERB_IDLE},
    {"HEALTHCHECK", VERB_IDLE},
    {"LABEL", VERB_IDLE},
    {"MAINTAINER", VERB_IDLE},
    {"STOPSIGNAL", VERB_IDLE},
    {"VOLUME", VERB_IDLE},
};

struct lines {
    char *rest;
    int number;
};

/* Without its end, whether that is LF or CRLF. NULL after the last. */
static char *next_line(struct lines *lines) {
    char *line = strsep(&lines->rest, "\n");
    size_t length = line ? strlen(line) : 0;
    if (length && line[length - 1] == '\r')
        line[length - 1] = '\0';
    lines->number++;
    return line;
}

static char *text_of(struct evbuffer *buffer) {
    size_t size = evbuffer_get_length(buffer);
    return xmemdup(size ? (char *)evbuffer_pullup(buffer, -1) : "", size);
}

/* Directives stand before all else. Only `escape` changes anything here. */
static int read_directives(const char *text, char *escape, struct error *err) {
    *escape = '\\';
    for (int line = 1; *text == '#'; line++) {
        AUTO_FREE char *copy = xmemdup(text + 1, strcspn(text + 1, "\n"));
        text += strlen(copy) + 1;
        text += *text == '\n';
        char *value = copy;
        const char *name = text_trim(strsep(&value, "="));
        if (!value || !text_is(name, LOWER UPPER, 1, 32))
            break;
        value = text_trim(value);
        if (strcasecmp(name, "escape") == 0 && !text_is(value, "\\`", 1, 1))
            return error_set(err, -EINVAL, "line %d: escape must be \\ or `", line);
        if (strcasecmp(name, "escape") == 0)
            *escape = *value;
    }
    return 0;
}

/* The next instruction with its continuations, for the caller to free; or NULL. */
static char *join_lines(struct lines *lines, char escape, int *first) {
    AUTO_BUFFER struct evbuffer *whole = checked(evbuffer_new());
    *first = 0;
    for (char *line; (line = next_line(lines));) {
        const char *start = text_trim(line);
        if (!*start || *start == '#')
            continue;
        *first = *first ?: lines->number;
        size_t length = strlen(line);
        bool continues = line[length - 1] == escape;
        (void)evbuffer_add(whole, line, length - continues);
        if (!continues)
            break;
    }
    return *first ? text_of(whole) : NULL;
}

static int read_heredoc(struct lines *lines, const char *marker, struct instruction *instruction,
                        struct evbuffer *raw, struct error *err) {
    bool strips_tabs = *marker == '-';
    marker += strips_tabs;
    size_t quoted = *marker == '"' || *marker == '\'';
    AUTO_FREE char *name = xmemdup(marker + quoted, strcspn(marker + quoted, quoted ? "\"'" : ";|&<>)"));
    AUTO_BUFFER struct evbuffer *body = checked(evbuffer_new());
    if (instruction->heredoc_count == HEREDOCS_MAX)
        return error_set(err, -EINVAL, "it has more than %d heredocs", HEREDOCS_MAX);
    for (const char *line; (line = next_line(lines));) {
        (void)evbuffer_add_printf(raw, "%s\n", line);
        line += strips_tabs ? strspn(line, "\t") : 0;
        if (streq(line, name)) {
            instruction->heredocs =
                xrealloc(instruction->heredocs, instruction->heredoc_count + 1, sizeof(struct heredoc));
            instruction->heredocs[instruction->heredoc_count++] =
                (struct heredoc){TAKE(name), text_of(body), !quoted};
            return 0;
        }
        (void)evbuffer_add_printf(body, "%s\n", line);
    }
    return error_set(err, -EINVAL, "no line ends the heredoc %.100s", name);
}

static int read_heredocs(struct lines *lines, char escape, struct instruction *instruction,
                         struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    AUTO_BUFFER struct evbuffer *raw = checked(evbuffer_new());
    words_split(instruction->text, escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        const char *marker = word_heredoc(words.items[i]);
        if (marker && read_heredoc(lines, marker, instruction, raw, err) < 0)
            return err->code;
    }
    instruction->raw = text_of(raw);
    return 0;
}

static char *next_word(char **text) {
    char *word = strsep(text, SPACES);
    *text = *text ? *text + strspn(*text, SPACES) : word + strlen(word);
    return word;
}

static int read_flags(char **text, const char *known, struct instruction *instruction, struct error *err) {
    while (skip_prefix(*text, "--") && (*text)[2] && !strchr(SPACES, (*text)[2])) {
        const char *flag = next_word(text) + 2;
        AUTO_FREE char *padded = xasprintf(" %.*s ", (int)strcspn(flag, "="), flag);
        /* Without its cache a command still works. Any other mount it would miss. */
        if (!strstr(known, padded) || (streq(padded, " mount ") && !strstr(flag, "type=cache")))
            return error_set(err, -EINVAL, "%s --%.100s is not supported", instruction->name, flag);
        strings_add(&instruction->flags, "%s", flag);
    }
    return 0;
}

static int read_instruction(char *text, struct lines *lines, char escape, struct instruction *instruction,
                            struct error *err) {
    const char *name = next_word(&text);
    size_t kind = 0;
    while (kind < COUNT(VERBS) && strcasecmp(name, VERBS[kind].name) != 0)
        kind++;
    if (kind == COUNT(VERBS))
        return error_set(err, -EINVAL, "%.100s is not supported%s", name,
                         strcasecmp(name, "ADD") == 0 ? "; use COPY, or RUN to fetch or unpack" : "");
    instruction->verb = VERBS[kind].verb;
    instruction->name = VERBS[kind].name;
    if (VERBS[kind].flags && read_flags(&text, VERBS[kind].flags, instruction, err) < 0)
        return err->code;
    if (!*text)
        return error_set(err, -EINVAL, "%s needs an argument", instruction->name);
    instruction->text = xstrdup(text);
    AUTO(strings_done) struct strings list = {0};
    bool is_list = instruction_list(instruction, &list);
    if (instruction->verb == VERB_SHELL && !list.count)
        return error_set(err, -EINVAL, "SHELL needs a JSON list, such as [\"/bin/bash\", \"-c\"]");
    bool has_heredocs = !is_list && (instruction->verb == VERB_RUN || instruction->verb == VERB_COPY);
    return has_heredocs ? read_heredocs(lines, escape, instruction, err) : 0;
}

int dockerfile_parse(struct bytes text, struct dockerfile *out, struct error *err) {
    if (text.size > DOCKERFILE_MAX)
        return error_set(err, -EINVAL, "it is larger than %d bytes", DOCKERFILE_MAX);
    if (memchr(text.data, '\0', text.size) || !utf8_valid(text.data, text.size))
        return error_set(err, -EINVAL, "it is not UTF-8; save it as that");
    AUTO_FREE char *copy = xmemdup(text.data, text.size);
    struct lines lines = {(char *)(skip_prefix(copy, UTF8_BOM) ?: copy)};
    if (read_directives(lines.rest, &out->escape, err) < 0)
        return err->code;
    bool has_stage = false;
    int line;
    for (char *next; (next = join_lines(&lines, out->escape, &line));) {
        AUTO_FREE char *whole = next;
        if (out->count == INSTRUCTIONS_MAX)
            return error_set(err, -EINVAL, "it has more than %d instructions", INSTRUCTIONS_MAX);
        out->instructions = xrealloc(out->instructions, out->count + 1, sizeof *out->instructions);
        struct instruction *instruction = &out->instructions[out->count++];
        *instruction = (struct instruction){.line = line};
        if (read_instruction(text_trim(whole), &lines, out->escape, instruction, err) < 0)
            return error_wrap(err, "line %d", line);
        has_stage |= instruction->verb == VERB_FROM;
        if (!has_stage && instruction->verb != VERB_ARG)
            return error_set(err, -EINVAL, "line %d: %s comes before any FROM", line, instruction->name);
    }
    return has_stage ? 0 : error_set(err, -EINVAL, "it has no FROM");
}

void dockerfile_done(struct dockerfile *dockerfile) {
    for (size_t i = 0; i < dockerfile->count; i++) {
        struct instruction *instruction = &dockerfile->instructions[i];
        for (size_t j = 0; j < instruction->heredoc_count; j++) {
            free(instruction->heredocs[j].name);
            free(instruction->heredocs[j].body);
        }
        free(instruction->heredocs);
        free(instruction->raw);
        free(instruction->text);
        strings_done(&instruction->flags);
    }
    free(dockerfile->instructions);
    *dockerfile = (struct dockerfile){0};
}

const char *instruction_flag(const struct instruction *instruction, const char *name) {
    for (size_t i = 0; i < instruction->flags.count; i++) {
        const char *rest = skip_prefix(instruction->flags.items[i], name);
        if (rest && (!*rest || *rest == '='))
            return rest + (*rest == '=');
    }
    return NULL;
}

bool instruction_list(const struct instruction *instruction, struct strings *out) {
    AUTO_JSON json_t *list = *instruction->text == '[' ? json_loads(instruction->text, 0, NULL) : NULL;
    size_t index;
    const json_t *item;
    json_array_foreach (list, index, item)
        if (!json_is_string(item))
            return false;
    json_array_foreach (list, index, item)
        strings_add(out, "%s", json_string_value(item));
    return list;
}
