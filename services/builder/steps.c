#include "steps.h"

#include "base/clock.h"
#include "copy.h"
#include "guest.h"
#include "model/spec.h"
#include "order.h"
#include "report.h"

/* In memory, so it is no part of the disk. */
#define SCRIPT_PATH "/dev/shm/.berth-script"

void scene_start_preamble(struct scene *scene, char escape) {
    scene->escape = escape;
    scene->outer_arguments = scene->arguments =
        json_pack("{ss ss ss ss ss ss}", "TARGETPLATFORM", PLATFORM, "TARGETOS", "linux", "TARGETARCH",
                  "amd64", "BUILDPLATFORM", PLATFORM, "BUILDOS", "linux", "BUILDARCH", "amd64");
}

void scene_start(struct scene *scene, const struct scene *preamble, struct scene *earlier) {
    *scene = (struct scene){.escape = preamble->escape,
                            .arguments = json_deep_copy(earlier->arguments) ?: json_object(),
                            .outer_arguments = preamble->arguments,
                            .shell = json_incref(earlier->shell)};
    stage_from_stage(&scene->stage, &earlier->stage);
}

void scene_done(struct scene *scene) {
    stage_done(&scene->stage);
    json_decref(scene->arguments);
    json_decref(scene->shell);
}

static json_t *variables_of(const struct scene *scene) {
    json_t *variables = json_pack("{ss}", "PATH", GUEST_PATH);
    (void)json_object_update(variables, scene->arguments);
    (void)json_object_update(variables, json_object_get(scene->stage.config, "env"));
    return variables;
}

static char *expand(const struct scene *scene, const char *word, bool verbatim, struct error *err) {
    AUTO_JSON json_t *variables = variables_of(scene);
    return stage_expand(word, (struct scope){variables, scene->escape, verbatim}, err);
}

char *scene_expand(const struct scene *scene, const char *word, struct error *err) {
    return expand(scene, word, false, err);
}

static char *absolute(const struct scene *scene, const char *path) {
    AUTO_FREE char *joined =
        xasprintf("%s/%s", *path == '/' ? "" : stage_get(&scene->stage, "workdir"), path);
    return copy_destination(joined, path);
}

static json_t *in_shell(const struct scene *scene, const char *script) {
    json_t *words = json_deep_copy(scene->shell) ?: json_pack("[ss]", "/bin/sh", "-c");
    (void)json_array_append_new(words, json_text(script));
    return words;
}

static json_t *command_of(const struct scene *scene, const struct instruction *instruction) {
    AUTO(strings_done) struct strings words = {0};
    return instruction_list(instruction, &words) ? json_texts(words.items, words.count)
                                                 : in_shell(scene, instruction->text);
}

/* ---- RUN ---- */

struct run {
    json_t *command;
    /* A file to execute, or NULL. */
    const char *script;
};

static int execute(struct stage *stage, void *arg, struct error *err) {
    const struct run *run = arg;
    AUTO_CLOSE int fd = run->script ? spool_open(err) : -1;
    struct extent content = {fd};
    if (run->script &&
        (fd < 0 || extent_append(&content, run->script, strlen(run->script), err) < 0 ||
         guest_upload(PATH("%s&mode=755", guest_route(stage->sandbox_id.text, "files", SCRIPT_PATH).text),
                      content, err) < 0))
        return err->code;
    return guest_run(stage->sandbox_id.text, run->command, err);
}

static int do_run(struct scene *scene, const struct instruction *instruction, struct error *err) {
    bool is_script = instruction->heredoc_count == 1 && word_heredoc(instruction->text) &&
                     !strpbrk(instruction->text, SPACES);
    AUTO_FREE char *whole =
        instruction->heredoc_count ? xasprintf("%s\n%s", instruction->text, instruction->raw) : NULL;
    const char *text = is_script ? instruction->heredocs[0].body : whole;
    struct run run = {.script = is_script && skip_prefix(text, "#!") ? text : NULL};
    AUTO_JSON json_t *command =
        json_pack("{so so ss ss}", "command",
                  run.script ? json_pack("[s]", SCRIPT_PATH)
                  : text     ? in_shell(scene, text)
                             : command_of(scene, instruction),
                  "env", variables_of(scene), "user",
                  *stage_get(&scene->stage, "user") ? stage_get(&scene->stage, "user") : "root", "cwd",
                  *stage_get(&scene->stage, "workdir") ? stage_get(&scene->stage, "workdir") : "/");
    run.command = command;
    if (instruction_flag(instruction, "mount"))
        report_note("there are no cache mounts, so what it writes there stays in the template");
    return stage_step(&scene->stage, json_pack("[O s?]", command, run.script), execute, &run, err);
}

/* ---- COPY ---- */

static int add_heredoc(const struct scene *scene, const struct heredoc *heredoc, struct tree *tree,
                       struct error *err) {
    AUTO_FREE char *body =
        heredoc->expands ? expand(scene, heredoc->body, true, err) : xstrdup(heredoc->body);
    AUTO_FREE char *name = path_clean(heredoc->name);
    struct node node = {name, S_IFREG | 0644, .modified_at = clock_now() / 1000000,
                        .content = tree_room(tree)};
    return !body ? err->code : extent_append(&node.content, body, strlen(body), err) ?: tree_add(tree, node, err);
}

static int do_copy(struct scene *scene, const struct instruction *instruction, struct stage *from,
                   struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    AUTO(strings_done) struct strings paths = {0};
    bool is_list = instruction_list(instruction, &words);
    if (!is_list)
        words_split(instruction->text, scene->escape, &words);
    if (words.count < 2 || (!is_list && word_heredoc(words.items[words.count - 1])))
        return error_set(err, -EINVAL, "COPY needs a source and a destination");
    for (size_t i = 0; i < words.count; i++) {
        AUTO_FREE char *path = expand(scene, words.items[i], is_list, err);
        if (!path)
            return err->code;
        if (is_list || !word_heredoc(words.items[i]))
            strings_add(&paths, "%s", path);
    }
    AUTO(tree_free_at) struct tree *inline_files = tree_new(err);
    for (size_t i = 0; inline_files && i < instruction->heredoc_count; i++)
        if (add_heredoc(scene, &instruction->heredocs[i], inline_files, err) < 0)
            return err->code;
    AUTO_FREE char *owner = scene_expand(scene, instruction_flag(instruction, "chown") ?: "", err);
    AUTO_FREE char *mode = scene_expand(scene, instruction_flag(instruction, "chmod") ?: "", err);
    AUTO_FREE char *destination = absolute(scene, paths.items[paths.count - 1]);
    struct strings sources = {paths.items, paths.count - 1};
    if (!inline_files || !owner || !mode)
        return err->code;
    return copy_files(&scene->stage,
                      &(struct copy){&sources, order.files, from, inline_files, destination, owner, mode},
                      err);
}

/* ---- ENV and ARG ---- */

/* Every value sees the variables as they were before the instruction. One with no "=" gets null. */
static int read_pairs(const struct scene *scene, const struct instruction *instruction, json_t *out,
                      struct error *err) {
    AUTO(strings_done) struct strings words = {0};
    words_split(instruction->text, scene->escape, &words);
    if (instruction->verb == VERB_ENV && !strchr(words.items[0], '=') && words.count > 1) {
        const char *rest = instruction->text + strlen(words.items[0]);
        AUTO_FREE char *pair = xasprintf("%s=%s", words.items[0], rest + strspn(rest, SPACES));
        strings_done(&words);
        strings_add(&words, "%s", pair);
    }
    for (size_t i = 0; i < words.count; i++) {
        char *rest = words.items[i];
        AUTO_FREE char *name = scene_expand(scene, strsep(&rest, "="), err);
        AUTO_FREE char *value = name && rest ? scene_expand(scene, rest, err) : NULL;
        if (!name || (rest && !value))
            return err->code;
        if (!*name || (!rest && instruction->verb == VERB_ENV))
            return error_set(err, -EINVAL, "write %s NAME=VALUE", instruction->name);
        (void)json_object_set_new(out, name, value ? json_text(value) : json_null());
    }
    return 0;
}

static int do_variables(struct scene *scene, const struct instruction *instruction, struct error *err) {
    AUTO_JSON json_t *pairs = json_object();
    if (read_pairs(scene, instruction, pairs, err) < 0)
        return err->code;
    if (instruction->verb == VERB_ENV)
        return json_object_update(json_object_get(scene->stage.config, "env"), pairs);
    const char *name;
    json_t *fallback;
    json_object_foreach (pairs, name, fallback) {
        json_t *value = json_object_get(order_value("build_args"), name)
                            ?: json_is_null(fallback) ? json_object_get(scene->outer_arguments, name)
                                                      : fallback;
        if (value)
            (void)json_object_set(scene->arguments, name, value);
    }
    return 0;
}

int step_perform(struct scene *scene, const struct instruction *instruction, struct stage *from,
                 struct error *err) {
    bool takes_a_word = instruction->verb == VERB_WORKDIR || instruction->verb == VERB_USER;
    AUTO_FREE char *word = takes_a_word ? scene_expand(scene, instruction->text, err) : xstrdup("");
    if (!word)
        return err->code;
    switch (instruction->verb) {
    case VERB_RUN:
        return do_run(scene, instruction, err);
    case VERB_COPY:
        return do_copy(scene, instruction, from, err);
    case VERB_WORKDIR:
        return copy_workdir(&scene->stage, absolute(scene, word), err);
    case VERB_ENV:
    case VERB_ARG:
        return do_variables(scene, instruction, err);
    case VERB_USER:
        stage_set(&scene->stage, "user", json_text(word));
        break;
    case VERB_CMD:
        scene->has_command = true;
        stage_set(&scene->stage, "command", command_of(scene, instruction));
        break;
    case VERB_ENTRYPOINT:
        /* An inherited CMD was meant for another entrypoint. */
        if (!scene->has_command)
            stage_set(&scene->stage, "command", json_array());
        stage_set(&scene->stage, "entrypoint", command_of(scene, instruction));
        break;
    case VERB_SHELL:
        json_decref(TAKE_AS(scene->shell, command_of(scene, instruction)));
        break;
    default:
        report_note("%s has no meaning for a sandbox, and is left out", instruction->name);
    }
    return 0;
}
