#include "recipe.h"

#include "base/fs.h"
#include "cache_mounts.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "order.h"
#include "pull.h"
#include "report.h"
#include "steps.h"

enum {
    STAGES_MAX = 128,
    /* Each stage may start from an image of its own. */
    PARTS_MAX = 2 * STAGES_MAX
};

/* A stage of the Dockerfile, or a template or image that an instruction names. */
struct part {
    char *name;
    /* Its FROM, and what is past its last. NULL for the second kind. */
    const struct instruction *first, *end;
    bool built;
    struct scene scene;
};

struct recipe {
    const struct dockerfile *dockerfile;
    /* What the ARGs before the first FROM have set. */
    struct scene preamble;
    struct part parts[PARTS_MAX];
    size_t count;
};

static int read_from_context(const char *path, size_t limit, struct bytes *out, struct error *err) {
    const struct node *node = order.files ? tree_find(order.files, path) : NULL;
    return node && S_ISREG(node->mode) ? extent_read(node->content, limit, path, out, err)
                                       : error_set(err, -EINVAL, "the context has no file %.300s", path);
}

/* The order's own; or else those of the file beside the Dockerfile that is named after it, or of the
 * context's. */
static int read_ignore_rules(const char *dockerfile_path, struct ignore *out, struct error *err) {
    if (order_value("dockerignore"))
        return ignore_parse(out, TEXT_BYTES(order_text("dockerignore")), err);
    AUTO_FREE char *own = xasprintf("%s" IGNORE_FILE, dockerfile_path);
    const char *path = !order_value("dockerfile") && tree_find(order.files, own) ? own : IGNORE_FILE;
    AUTO_BYTES struct bytes patterns = {0};
    if (!tree_find(order.files, path))
        return 0;
    return read_from_context(path, IGNORE_FILE_MAX, &patterns, err) ?: ignore_parse(out, patterns, err);
}

int recipe_read(struct dockerfile *out, struct error *err) {
    AUTO_BYTES struct bytes text = {0};
    AUTO(ignore_done) struct ignore ignore = {0};
    const char *named = *order_text("file") ? order_text("file") : "Dockerfile";
    AUTO_FREE char *lower = xasprintf("%.*sdockerfile", (int)(path_last(named) - named), named);
    bool is_lower = streq(path_last(named), "Dockerfile") && order.files && !tree_find(order.files, named) &&
                    tree_find(order.files, lower);
    if (!order_value("dockerfile") &&
        read_from_context(is_lower ? lower : named, DOCKERFILE_MAX, &text, err) < 0)
        return err->code;
    if (dockerfile_parse(text.data ? text : TEXT_BYTES(order_text("dockerfile")), out, err) < 0)
        return error_wrap(err, "Dockerfile");
    if (!order.files)
        return 0;
    if (read_ignore_rules(named, &ignore, err) < 0)
        return err->code;
    tree_drop_ignored(order.files, &ignore);
    return 0;
}

static struct part *add_part(struct recipe *recipe, const char *name, struct error *err) {
    if (recipe->count == PARTS_MAX) {
        error_set(err, -EINVAL, "there are more than %d stages and images", PARTS_MAX);
        return NULL;
    }
    recipe->parts[recipe->count].name = xstrdup(name);
    return &recipe->parts[recipe->count++];
}

/* A stage before `limit`, by name; or an image that has been named before. */
static struct part *find_part(struct recipe *recipe, const char *name, const struct part *limit) {
    for (struct part *part = recipe->parts + recipe->count; *name && part-- > recipe->parts;)
        if ((part < limit || !part->first) && strcasecmp(part->name, name) == 0)
            return part;
    return NULL;
}

static int list_stages(struct recipe *recipe, struct error *err) {
    const struct dockerfile *dockerfile = recipe->dockerfile;
    struct part *part = NULL;
    for (const struct instruction *at = dockerfile->instructions;
         at < dockerfile->instructions + dockerfile->count; at++) {
        AUTO(strings_done) struct strings words = {0};
        if (at->verb == VERB_FROM) {
            words_split(at->text, dockerfile->escape, &words);
            if (recipe->count == STAGES_MAX)
                return error_set(err, -EINVAL, "there are more than %d stages", STAGES_MAX);
            if (!(part = add_part(recipe, words.count == 3 ? text_lower(words.items[2]) : "", err)))
                return err->code;
            part->first = at;
        }
        if (part)
            part->end = at + 1;
    }
    return 0;
}

static int read_preamble(struct recipe *recipe, const char *target, struct error *err) {
    scene_start_preamble(&recipe->preamble, recipe->dockerfile->escape, target);
    for (const struct instruction *at = recipe->dockerfile->instructions; at->verb != VERB_FROM; at++)
        if (step_perform(&recipe->preamble, at, NULL, err) < 0)
            return error_wrap(err, "line %d", at->line);
    return 0;
}

static void announce(const struct instruction *instruction, const char *prefix) {
    AUTO_FREE char *flags = xstrdup("");
    for (size_t i = 0; i < instruction->flags.count; i++)
        free(TAKE_AS(flags, xasprintf("%s --%.200s", flags, instruction->flags.items[i])));
    report_step("line %d: %s%s%s %.*s", instruction->line, prefix, instruction->name, flags,
                (int)MIN(strcspn(instruction->text, "\n"), 200), instruction->text);
}

static int build_part(struct recipe *recipe, struct part *part, struct error *err);

/* What an instruction of `part` names; NULL on failure. It is built, or else is not a stage and has not been
 * looked for. */
static struct part *need(struct recipe *recipe, struct part *part, const char *name, struct error *err) {
    int64_t number;
    struct part *needed = text_to_int(name, 0, part - recipe->parts - 1, &number)
                              ? &recipe->parts[number]
                              : find_part(recipe, name, part);
    if (!needed)
        return add_part(recipe, name, err);
    return needed->first && build_part(recipe, needed, err) < 0 ? NULL : needed;
}

static int look_for(struct part *part, struct error *err) {
    if (!part->built && !*part->name)
        return error_set(err, -EINVAL, "the name of its stage, template or image is empty");
    if (!part->built && stage_from_name(&part->scene.stage, part->name, err) < 0)
        return err->code;
    part->built = true;
    return 0;
}

/* Only FROM may name an image that has the name of its own stage, or of a later one. */
static int check_order(struct recipe *recipe, struct part *part, const char *name, struct error *err) {
    const struct part *last = find_part(recipe, name, recipe->parts + recipe->count);
    const struct part *earlier = find_part(recipe, name, part);
    if (text_is(name, DIGITS, 1, SIZE_MAX) ? !text_to_int(name, 0, part - recipe->parts - 1, &(int64_t){0})
                                           : !earlier && last)
        return error_set(err, -EINVAL, "the stage %.100s does not come before this one", name);
    return 0;
}

static int perform(struct recipe *recipe, struct part *part, const struct instruction *at, const char *prefix,
                   struct error *err) {
    AUTO(strings_done) struct strings names = {0};
    int r = step_list_sources(&part->scene, at, &names, err);
    AUTO_FREE struct part **needed = xcalloc(names.count + 1, sizeof(void *));
    AUTO_FREE struct stage **sources = xcalloc(names.count + 1, sizeof(void *));
    /* Other stages are built first, so that the log and a failure have their lines. */
    for (size_t i = 0; r == 0 && i < names.count; i++)
        if ((r = check_order(recipe, part, names.items[i], err)) == 0 &&
            !(needed[i] = need(recipe, part, names.items[i], err)))
            return err->code;
    announce(at, prefix);
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        r = look_for(needed[i], err);
        sources[i] = &needed[i]->scene.stage;
    }
    return r ?: step_perform(&part->scene, at, sources, err);
}

/* The ONBUILDs of what it starts from, which it does not pass on. */
static int run_triggers(struct recipe *recipe, struct part *part, struct error *err) {
    AUTO_JSON json_t *triggers = json_incref(json_object_get(part->scene.stage.config, "on_build"));
    stage_set(&part->scene.stage, "on_build", json_array());
    size_t index;
    const json_t *text;
    json_array_foreach (triggers, index, text) {
        AUTO(dockerfile_done) struct dockerfile trigger = {0};
        if (dockerfile_parse_trigger(json_string_value(text) ?: "", &trigger, err) < 0)
            return error_wrap(err, "its ONBUILD number %zu", index + 1);
        trigger.instructions->line = part->first->line;
        if (perform(recipe, part, trigger.instructions, "ONBUILD ", err) < 0)
            return err->code;
    }
    return 0;
}

static int start_part(struct recipe *recipe, struct part *part, struct error *err) {
    const struct instruction *from = part->first;
    AUTO(strings_done) struct strings words = {0};
    words_split(from->text, recipe->dockerfile->escape, &words);
    AUTO_FREE char *platform =
        scene_expand(&recipe->preamble, instruction_flag(from, "platform") ?: PLATFORM, err);
    AUTO_FREE char *name = platform ? scene_expand(&recipe->preamble, words.items[0], err) : NULL;
    struct part *source = name ? need(recipe, part, name, err) : NULL;
    if (name && !source)
        return err->code;
    announce(from, "");
    if (!name)
        return err->code;
    if (!platform_runs_here(platform))
        return error_set(err, -EINVAL, "sandboxes are " PLATFORM ", not \"%.100s\"", platform);
    if (look_for(source, err) < 0)
        return err->code;
    scene_start(&part->scene, &recipe->preamble, &source->scene);
    return run_triggers(recipe, part, err);
}

static int build_part(struct recipe *recipe, struct part *part, struct error *err) {
    if (part->built)
        return 0;
    if (start_part(recipe, part, err) < 0)
        return err->code;
    for (const struct instruction *at = part->first + 1; at < part->end; at++)
        if (perform(recipe, part, at, "", err) < 0)
            return err->code;
    part->built = true;
    return 0;
}

static int build_target(struct recipe *recipe, struct stage *out, struct error *err) {
    if (list_stages(recipe, err) < 0)
        return err->code;
    const char *name = order_text("target");
    struct part *end = recipe->parts + recipe->count,
                *target = *name ? find_part(recipe, name, end) : end - 1;
    if (!target)
        return error_set(err, -EINVAL, "the Dockerfile has no stage \"%s\"", name);
    if (read_preamble(recipe, *name ? name : target->name, err) < 0 || build_part(recipe, target, err) < 0)
        return err->code;
    stage_from_stage(out, &target->scene.stage);
    return 0;
}

int recipe_build(const struct dockerfile *dockerfile, struct stage *out, struct error *err) {
    AUTO_FREE struct recipe *recipe = NEW(struct recipe);
    recipe->dockerfile = dockerfile;
    int r = build_target(recipe, out, err);
    for (size_t i = 0; i < recipe->count; i++) {
        if (r < 0)
            stage_note_refusals(&recipe->parts[i].scene.stage);
        scene_done(&recipe->parts[i].scene);
        free(recipe->parts[i].name);
    }
    scene_done(&recipe->preamble);
    /* Its disk is in a snapshot, and the sandboxes that keep the caches may need its room. */
    stage_close(out);
    cache_mounts_store();
    return r;
}
