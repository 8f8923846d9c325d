#include "dockerfile.h"

#include "base/loop.h"
#include "mount_spec.h"
#include "words.h"
#include "json/json.h"

#define AMD64_NAMES "amd64 x86_64 x86-64"
#define SWITCHES "link parents keep-git-dir unpack"
#define REPEATED_FLAGS "mount exclude device"

enum {
    INSTRUCTIONS_MAX = 10000,
    HEREDOCS_MAX = 64,
    FLAGS_MAX = 256
};

static const struct {
    const char *name;
    enum verb verb;
    /* Space-separated. */
    const char *flags;
} VERBS[] = {
    {"FROM", VERB_FROM, "platform"},
    {"RUN", VERB_RUN, "mount network security device"},
    {"COPY", VERB_COPY, "from chown chmod link parents exclude"},
    {"ADD", VERB_ADD, "chown chmod link exclude checksum keep-git-dir unpack"},
    {"ENV", VERB_ENV},
    {"ARG", VERB_ARG},
    {"WORKDIR", VERB_WORKDIR},
    {"USER", VERB_USER},
    {"CMD", VERB_CMD},
    {"ENTRYPOINT", VERB_ENTRYPOINT},
    {"SHELL", VERB_SHELL},
    {"ONBUILD", VERB_ONBUILD},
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

/* Directives stand before all else, and one that is not known is a comment. Only `escape` changes anything
 * here. */
static int read_directives(const char *text, char *escape, struct error *err) {
    AUTO_JSON json_t *seen = json_object();
    *escape = '\\';
    for (int line = 1; *(text += strspn(text, " \t")) == '#'; line++) {
        AUTO_FREE char *copy = xmemdup(text + 1, strcspn(text + 1, "\n"));
        text += strlen(copy) + 1;
        text += *text == '\n';
        char *value = copy;
        const char *name = text_lower(text_trim(strsep(&value, "=")));
        if (!value || !*(value = text_trim(value)) || !words_have("syntax escape check", name))
            break;
        if (json_object_get(seen, name))
            return error_set(err, -EINVAL, "line %d: there are two %s directives", line, name);
        (void)json_object_set_new(seen, name, json_true());
        if (streq(name, "escape") && !text_is(value, "\\`", 1, 1))
            return error_set(err, -EINVAL, "line %d: escape must be \\ or `", line);
        if (streq(name, "escape"))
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
        bool continues = line[length - 1] == escape && (length == 1 || line[length - 2] != escape);
        (void)evbuffer_add(whole, line, length - continues);
        if (!continues)
            break;
    }
    return *first ? text_of(whole) : NULL;
}

/* Without its quotes and escapes, and without what a shell would take for the next word. */
static char *heredoc_name(const char *word, bool *is_quoted) {
    char *name = xcalloc(strlen(word) + 1, 1), *end = name, quote = 0;
    for (; *word && (quote || !strchr(";|&>)", *word)); word++) {
        if (quote ? *word == quote : *word == '"' || *word == '\'') {
            quote = (char)(quote ? 0 : *word);
            *is_quoted = true;
            continue;
        }
        word += !quote && *word == '\\' && word[1];
        *end++ = *word;
    }
    return name;
}

static int read_heredoc(struct lines *lines, const char *marker, struct instruction *instruction,
                        struct evbuffer *raw, struct error *err) {
    bool strips_tabs = *marker == '-', quoted = false;
    marker += strips_tabs;
    AUTO_FREE char *name = heredoc_name(marker + strspn(marker, SPACES), &quoted);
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

static int read_heredocs(struct lines *lines, const struct strings *words, struct instruction *instruction,
                         struct error *err) {
    AUTO_BUFFER struct evbuffer *raw = checked(evbuffer_new());
    for (size_t i = 0; i < words->count; i++) {
        const char *marker = word_heredoc(words->items[i]);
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

/* Without its quotes and escapes. */
static char *next_flag(char **text, char escape) {
    char *flag = xcalloc(strlen(*text) + 1, 1), *end = flag, quote = 0, *at = *text;
    for (; *at && (quote || !strchr(SPACES, *at)); at++) {
        if (quote ? *at == quote : *at == '"' || *at == '\'') {
            quote = (char)(quote ? 0 : *at);
            continue;
        }
        at += *at == escape && at[1];
        *end++ = *at;
    }
    *text = at + strspn(at, SPACES);
    return xrealloc(flag, end - flag + 1, 1);
}

/* What can be told without the variables. */
static int check_flag(const char *name, const char *value, char escape, struct error *err) {
    AUTO(mount_spec_done) struct mount_spec mount = {0};
    if (words_have(SWITCHES, name))
        return !value || strcasecmp(value, "true") == 0 || strcasecmp(value, "false") == 0
                   ? 0
                   : error_set(err, -EINVAL, "--%s must be true or false", name);
    if (!value)
        return error_set(err, -EINVAL, "write --%s=VALUE", name);
    if (streq(name, "network") && !words_have("default none host", value))
        return error_set(err, -EINVAL, "--network must be default, none or host");
    if (streq(name, "security") && !words_have("sandbox insecure", value))
        return error_set(err, -EINVAL, "--security must be sandbox or insecure");
    if (streq(name, "mount") && !strchr(value, '$'))
        return mount_spec_parse(value, (struct scope){NULL, escape}, &mount, err);
    return 0;
}

static int read_flags(char **text, const char *known, char escape, struct instruction *instruction,
                      struct error *err) {
    while (skip_prefix(*text, "--")) {
        AUTO_FREE char *flag = next_flag(text, escape);
        AUTO_FREE char *name = xmemdup(flag + 2, strcspn(flag + 2, "="));
        const char *equals = strchr(flag, '=');
        if (streq(flag, "--"))
            break;
        if (!words_have(known, name))
            return error_set(err, -EINVAL, "%s has no flag --%.100s; there are: %s", instruction->name, name,
                             known);
        if (instruction_flag(instruction, name) && !words_have(REPEATED_FLAGS, name))
            return error_set(err, -EINVAL, "--%s is given twice", name);
        if (instruction->flags.count == FLAGS_MAX)
            return error_set(err, -EINVAL, "it has more than %d flags", FLAGS_MAX);
        if (check_flag(name, equals ? equals + 1 : NULL, escape, err) < 0)
            return err->code;
        strings_add(&instruction->flags, "%s", flag + 2);
    }
    return 0;
}

static void instruction_done(struct instruction *instruction) {
    for (size_t i = 0; i < instruction->heredoc_count; i++) {
        free(instruction->heredocs[i].name);
        free(instruction->heredocs[i].body);
    }
    free(instruction->heredocs);
    free(instruction->raw);
    free(instruction->text);
    strings_done(&instruction->flags);
}

static int read_instruction(char *text, struct lines *lines, char escape, struct instruction *instruction,
                            struct error *err);

/* What an ONBUILD names. */
static int read_trigger(const char *text, struct lines *lines, char escape, struct instruction *trigger,
                        struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    AUTO_FREE char *name = text_lower(xmemdup(text, strcspn(text, SPACES)));
    if (words_have("onbuild from maintainer", name))
        return error_set(err, -EINVAL, "%.*s cannot follow ONBUILD", (int)strlen(name), text);
    return read_instruction(copy, lines, escape, trigger, err);
}

static int read_on_build(struct lines *lines, char escape, struct instruction *instruction,
                         struct error *err) {
    AUTO(instruction_done) struct instruction trigger = {0};
    if (read_trigger(instruction->text, lines, escape, &trigger, err) < 0)
        return err->code;
    if (trigger.heredoc_count)
        free(TAKE_AS(instruction->text, xasprintf("%s\n%s", instruction->text, trigger.raw)));
    return 0;
}

static int check_arguments(const struct instruction *instruction, const struct strings *words, bool is_list,
                           struct error *err) {
    bool copies = instruction->verb == VERB_COPY || instruction->verb == VERB_ADD;
    if (instruction->verb == VERB_SHELL && (!is_list || !words->count))
        return error_set(err, -EINVAL, "SHELL needs a JSON list, such as [\"/bin/bash\", \"-c\"]");
    if (copies && (words->count < 2 || (!is_list && word_heredoc(words->items[words->count - 1]))))
        return error_set(err, -EINVAL, "%s needs a source and a destination", instruction->name);
    if (instruction->verb == VERB_FROM && words->count != 1 &&
        (words->count != 3 || strcasecmp(words->items[1], "AS") != 0))
        return error_set(err, -EINVAL, "write FROM NAME, or FROM NAME AS STAGE");
    return 0;
}

static int read_instruction(char *text, struct lines *lines, char escape, struct instruction *instruction,
                            struct error *err) {
    const char *name = next_word(&text);
    size_t kind = 0;
    while (kind < COUNT(VERBS) && strcasecmp(name, VERBS[kind].name) != 0)
        kind++;
    if (kind == COUNT(VERBS))
        return error_set(err, -EINVAL, "%.100s is no instruction", name);
    enum verb verb = instruction->verb = VERBS[kind].verb;
    instruction->name = VERBS[kind].name;
    if (VERBS[kind].flags && read_flags(&text, VERBS[kind].flags, escape, instruction, err) < 0)
        return err->code;
    if (!*text)
        return error_set(err, -EINVAL, "%s needs an argument", instruction->name);
    instruction->text = xstrdup(text);
    if (verb == VERB_ONBUILD)
        return read_on_build(lines, escape, instruction, err);
    AUTO(strings_done) struct strings words = {0};
    bool is_list = instruction_list(instruction, &words);
    if (!is_list)
        words_split(text, escape, &words);
    if (check_arguments(instruction, &words, is_list, err) < 0)
        return err->code;
    bool has_heredocs = !is_list && (verb == VERB_RUN || verb == VERB_COPY || verb == VERB_ADD);
    return has_heredocs ? read_heredocs(lines, &words, instruction, err) : 0;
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
        if (!*text_trim(whole))
            continue;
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

int dockerfile_parse_trigger(const char *text, struct dockerfile *out, struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    struct lines lines = {copy};
    *out = (struct dockerfile){NEW(struct instruction), 1, '\\'};
    if (read_trigger(text_trim(next_line(&lines)), &lines, out->escape, out->instructions, err) < 0)
        return err->code;
    return lines.rest && *text_trim(lines.rest) ? error_set(err, -EINVAL, "it is more than one instruction")
                                                : 0;
}

void dockerfile_done(struct dockerfile *dockerfile) {
    for (size_t i = 0; i < dockerfile->count; i++)
        instruction_done(&dockerfile->instructions[i]);
    free(dockerfile->instructions);
    *dockerfile = (struct dockerfile){0};
}

bool platform_runs_here(const char *platform) {
    AUTO_FREE char *copy = text_lower(xstrdup(platform));
    char *rest = copy;
    const char *first = strsep(&rest, "/"), *architecture = rest ? strsep(&rest, "/") : NULL;
    if (!architecture)
        return words_have("linux " AMD64_NAMES, first);
    return streq(first, "linux") && words_have(AMD64_NAMES, architecture) &&
           (!rest || words_have("v1 v2 v3 v4", rest));
}

const char *instruction_flag(const struct instruction *instruction, const char *name) {
    for (size_t i = 0; i < instruction->flags.count; i++) {
        const char *rest = skip_prefix(instruction->flags.items[i], name);
        if (rest && (!*rest || *rest == '='))
            return rest + (*rest == '=');
    }
    return NULL;
}

bool instruction_switch(const struct instruction *instruction, const char *name, bool fallback) {
    const char *value = instruction_flag(instruction, name);
    return value ? strcasecmp(value, "false") != 0 : fallback;
}

void instruction_flags(const struct instruction *instruction, const char *name, struct strings *out) {
    for (size_t i = 0; i < instruction->flags.count; i++) {
        const char *rest = skip_prefix(instruction->flags.items[i], name);
        if (rest && *rest == '=')
            strings_add(out, "%s", rest + 1);
    }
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
