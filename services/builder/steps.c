#include "steps.h"

#include "base/clock.h"
#include "copy.h"
#include "download.h"
#include "model/spec.h"
#include "mounts.h"
#include "order.h"
#include "report.h"
#include "run.h"

void scene_start_preamble(struct scene *scene, char escape, const char *target) {
    const char *const BUILT_IN[][2] = {{"BUILDPLATFORM", PLATFORM},
                                       {"BUILDOS", "linux"},
                                       {"BUILDOSVERSION", ""},
                                       {"BUILDARCH", "amd64"},
                                       {"BUILDVARIANT", ""},
                                       {"TARGETPLATFORM", PLATFORM},
                                       {"TARGETOS", "linux"},
                                       {"TARGETOSVERSION", ""},
                                       {"TARGETARCH", "amd64"},
                                       {"TARGETVARIANT", ""},
                                       {"TARGETSTAGE", *target ? target : "default"}};
    scene->escape = escape;
    scene->outer_arguments = scene->arguments = json_object();
    for (size_t i = 0; i < COUNT(BUILT_IN); i++) {
        const char *given = json_string_value(json_object_get(order_value("build_args"), BUILT_IN[i][0]));
        (void)json_object_set_new(scene->arguments, BUILT_IN[i][0], json_text(given ?: BUILT_IN[i][1]));
    }
}

void scene_start(struct scene *scene, const struct scene *preamble, struct scene *earlier) {
    *scene = (struct scene){.escape = preamble->escape,
                            .arguments = json_deep_copy(earlier->arguments) ?: json_object(),
                            .outer_arguments = preamble->arguments};
    stage_from_stage(&scene->stage, &earlier->stage);
}

void scene_done(struct scene *scene) {
    stage_done(&scene->stage);
    json_decref(scene->arguments);
}

json_t *scene_variables(const struct scene *scene) {
    json_t *variables = json_pack("{ss}", "PATH", GUEST_PATH);
    (void)json_object_update(variables, json_object_get(scene->stage.config, "env"));
    (void)json_object_update(variables, scene->arguments);
    return variables;
}

static char *expand(const struct scene *scene, const char *word, enum quoting quoting, struct error *err) {
    AUTO_JSON json_t *variables = scene_variables(scene);
    /* The directive does not reach into a heredoc. */
    char escape = (char)(quoting == QUOTING_HEREDOC ? '\\' : scene->escape);
    return stage_expand(word, (struct scope){variables, escape, quoting}, err);
}

char *scene_expand(const struct scene *scene, const char *word, struct error *err) {
    return expand(scene, word, QUOTING_SHELL, err);
}

char *scene_path(const struct scene *scene, const char *path) {
    AUTO_FREE char *joined =
        xasprintf("%s/%s", *path == '/' ? "" : stage_get(&scene->stage, "workdir"), path);
    return copy_destination(joined, path);
}

json_t *scene_command(const struct scene *scene, const struct instruction *instruction, const char *script) {
    AUTO(strings_done) struct strings list = {0};
    if (instruction_list(instruction, &list))
        return json_texts(list.items, list.count);
    const json_t *shell = json_object_get(scene->stage.config, "shell");
    json_t *words = json_array_size(shell) ? json_deep_copy(shell) : json_pack("[ss]", "/bin/sh", "-c");
    (void)json_array_append_new(words, json_text(script));
    return words;
}

/* ---- COPY and ADD ---- */

static int add_heredoc(const struct scene *scene, const struct heredoc *heredoc, struct tree *tree,
                       struct error *err) {
    AUTO_FREE char *body =
        heredoc->expands ? expand(scene, heredoc->body, QUOTING_HEREDOC, err) : xstrdup(heredoc->body);
    AUTO_FREE char *name = path_clean(heredoc->name);
    struct node node = {name, S_IFREG | 0644, .modified = {clock_now() / 1000000},
                        .content = tree_room(tree)};
    return !body ? err->code : extent_append(&node.content, body, strlen(body), err) ?: tree_add(tree, node, err);
}

/* The sources that are no heredocs, and last the destination. */
static int read_paths(const struct scene *scene, const struct instruction *instruction, struct strings *out,
                      struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    bool is_list = instruction_list(instruction, &words);
    if (!is_list)
        words_split(instruction->text, scene->escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        if (!is_list && word_heredoc(words.items[i]))
            continue;
        AUTO_FREE char *path = expand(scene, words.items[i], is_list ? QUOTING_NONE : QUOTING_SHELL, err);
        if (!path)
            return err->code;
        strings_add(out, "%s", path);
    }
    return 0;
}

/* Each source is a step of its own, since each may be of another kind. */
static int add_each(struct scene *scene, const struct instruction *instruction, const struct copy *whole,
                    struct error *err) {
    const struct strings *sources = whole->selection.sources;
    AUTO_FREE char *checksum = scene_expand(scene, instruction_flag(instruction, "checksum") ?: "", err);
    if (!checksum)
        return err->code;
    if (*checksum && (sources->count != 1 || !source_is_remote(sources->items[0])))
        return error_set(err, -EINVAL, "--checksum goes with one source, which is a URL");
    AUTO_FREE char *destination = copy_destination(
        whole->destination, sources->count + instruction->heredoc_count > 1 ? "/" : whole->destination);
    struct copy one = *whole;
    one.destination = destination;
    one.inline_files = NULL;
    for (size_t i = 0; i < sources->count; i++) {
        AUTO(remote_source_done) struct remote_source remote = {0};
        struct strings source = {&sources->items[i], 1};
        bool is_remote = source_is_remote(sources->items[i]);
        one.selection.sources = &source;
        one.unpacks = instruction_switch(instruction, "unpack", !is_remote);
        if (is_remote &&
            remote_source_parse(sources->items[i], checksum,
                                instruction_switch(instruction, "keep-git-dir", false), &remote, err) < 0)
            return err->code;
        if ((is_remote ? download_and_copy(&scene->stage, &remote, one, err)
                       : copy_files(&scene->stage, &one, err)) < 0)
            return err->code;
    }
    struct strings none = {0};
    one.selection.sources = &none;
    one.inline_files = whole->inline_files;
    return instruction->heredoc_count ? copy_files(&scene->stage, &one, err) : 0;
}

static int do_copy(struct scene *scene, const struct instruction *instruction, struct stage *from,
                   struct error *err) {
    AUTO(strings_done) struct strings paths = {0};
    AUTO(strings_done) struct strings excludes = {0};
    AUTO(tree_free_at) struct tree *inline_files = tree_new(err);
    if (!inline_files || read_paths(scene, instruction, &paths, err) < 0)
        return err->code;
    for (size_t i = 0; i < instruction->heredoc_count; i++)
        if (add_heredoc(scene, &instruction->heredocs[i], inline_files, err) < 0)
            return err->code;
    instruction_flags(instruction, "exclude", &excludes);
    AUTO_FREE char *owner = scene_expand(scene, instruction_flag(instruction, "chown") ?: "", err);
    AUTO_FREE char *mode = scene_expand(scene, instruction_flag(instruction, "chmod") ?: "", err);
    AUTO_FREE char *destination = scene_path(scene, paths.items[paths.count - 1]);
    if (!owner || !mode)
        return err->code;
    struct strings sources = {paths.items, paths.count - 1};
    struct copy copy = {
        {&sources, order.files, from, instruction_switch(instruction, "parents", false), &excludes},
        inline_files,
        destination,
        owner,
        mode,
        /* BuildKit does without the link when there is a mode. */
        .replaces = instruction_switch(instruction, "link", false) && !*mode};
    return instruction->verb == VERB_ADD ? add_each(scene, instruction, &copy, err)
                                         : copy_files(&scene->stage, &copy, err);
}

/* ---- ENV and ARG ---- */

/* Every value sees the variables as they were before the instruction. */
static int do_env(struct scene *scene, const struct instruction *instruction, struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    AUTO_JSON json_t *pairs = json_object();
    words_split(instruction->text, scene->escape, &words);
    if (!strchr(words.items[0], '=') && words.count > 1) {
        const char *rest = instruction->text + strlen(words.items[0]);
        AUTO_FREE char *pair = xasprintf("%s=%s", words.items[0], rest + strspn(rest, SPACES));
        strings_done(&words);
        strings_add(&words, "%s", pair);
    }
    for (size_t i = 0; i < words.count; i++) {
        char *rest = words.items[i];
        AUTO_FREE char *name = scene_expand(scene, strsep(&rest, "="), err);
        if (name && (!*name || !rest))
            return error_set(err, -EINVAL, "write ENV NAME=VALUE");
        AUTO_FREE char *value = name ? scene_expand(scene, rest, err) : NULL;
        if (!value)
            return err->code;
        (void)json_object_set_new(pairs, name, json_text(value));
    }
    const char *name;
    json_t *value;
    json_object_foreach (pairs, name, value)
        (void)json_object_del(scene->arguments, name);
    return json_object_update(json_object_get(scene->stage.config, "env"), pairs);
}

/* Every value sees the ones before it. */
static int do_arg(struct scene *scene, const struct instruction *instruction, struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    words_split(instruction->text, scene->escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        char *fallback = words.items[i];
        AUTO_FREE char *name = scene_expand(scene, strsep(&fallback, "="), err);
        if (!name)
            return err->code;
        if (!*name)
            return error_set(err, -EINVAL, "write ARG NAME, or ARG NAME=VALUE");
        const char *given = json_string_value(json_object_get(order_value("build_args"), name));
        if (!given && !fallback)
            given = json_string_value(json_object_get(scene->outer_arguments, name));
        if (!given && !fallback)
            continue;
        AUTO_FREE char *value = given ? xstrdup(given) : scene_expand(scene, fallback, err);
        if (!value)
            return err->code;
        (void)json_object_set_new(scene->arguments, name, json_text(value));
    }
    return 0;
}

/* ---- Any instruction ---- */

int step_list_sources(const struct scene *scene, const struct instruction *instruction, struct strings *out,
                      struct error *err) {
    AUTO(mounts_done) struct mounts mounts = {0};
    const char *flag = instruction_flag(instruction, "from") ?: "";
    AUTO_FREE char *name = scene_expand(scene, flag, err);
    if (!name || mounts_read(&mounts, scene, instruction, err) < 0)
        return err->code;
    if (*flag)
        strings_add(out, "%s", name);
    for (size_t i = 0; i < mounts.count; i++)
        if (*mounts.items[i].spec.from)
            strings_add(out, "%s", mounts.items[i].spec.from);
    return 0;
}

int step_perform(struct scene *scene, const struct instruction *instruction, struct stage *const *sources,
                 struct error *err) {
    bool takes_a_word = instruction->verb == VERB_WORKDIR || instruction->verb == VERB_USER;
    AUTO_FREE char *word = takes_a_word ? scene_expand(scene, instruction->text, err) : xstrdup("");
    if (!word)
        return err->code;
    switch (instruction->verb) {
    case VERB_RUN:
        return run_step(scene, instruction, sources, err);
    case VERB_COPY:
    case VERB_ADD:
        return do_copy(scene, instruction, *(instruction_flag(instruction, "from") ?: "") ? sources[0] : NULL,
                       err);
    case VERB_WORKDIR:
        return copy_workdir(&scene->stage, scene_path(scene, word), err);
    case VERB_ENV:
        return do_env(scene, instruction, err);
    case VERB_ARG:
        return do_arg(scene, instruction, err);
    case VERB_USER:
        stage_set(&scene->stage, "user", json_text(word));
        break;
    case VERB_CMD:
        scene->has_command = true;
        stage_set(&scene->stage, "command", scene_command(scene, instruction, instruction->text));
        break;
    case VERB_ENTRYPOINT:
        /* An inherited CMD was meant for another entrypoint. */
        if (!scene->has_command)
            stage_set(&scene->stage, "command", json_array());
        stage_set(&scene->stage, "entrypoint", scene_command(scene, instruction, instruction->text));
        break;
    case VERB_SHELL:
        stage_set(&scene->stage, "shell", scene_command(scene, instruction, instruction->text));
        break;
    case VERB_ONBUILD:
        (void)json_array_append_new(json_object_get(scene->stage.config, "on_build"),
                                    json_text(instruction->text));
        break;
    default:
        report_note("%s has no meaning for a sandbox, and is left out", instruction->name);
    }
    return 0;
}
