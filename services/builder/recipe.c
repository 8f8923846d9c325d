#include "recipe.h"

#include "base/fs.h"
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

/* A stage of the Dockerfile, or a template or image that COPY --from names. */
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

int recipe_read(struct dockerfile *out, struct error *err) {
    AUTO_BYTES struct bytes text = {0};
    AUTO_BYTES struct bytes patterns = {0};
    AUTO(ignore_done) struct ignore ignore = {0};
    const char *path = *order_text("file") ? order_text("file") : "Dockerfile";
    if (!*order_text("file") && order.files && !tree_find(order.files, path) &&
        tree_find(order.files, "dockerfile"))
        path = "dockerfile";
    if (!order_value("dockerfile") && read_from_context(path, DOCKERFILE_MAX, &text, err) < 0)
        return err->code;
    if (dockerfile_parse(text.data ? text : TEXT_BYTES(order_text("dockerfile")), out, err) < 0)
        return error_wrap(err, "Dockerfile");
    if (!order.files || !tree_find(order.files, ".dockerignore"))
        return 0;
    if (read_from_context(".dockerignore", IGNORE_FILE_MAX, &patterns, err) < 0 ||
        ignore_parse(&ignore, patterns, err) < 0)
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
            if (words.count != 1 && (words.count != 3 || strcasecmp(words.items[1], "AS") != 0))
                return error_set(err, -EINVAL, "line %d: write FROM NAME, or FROM NAME AS STAGE", at->line);
            if (recipe->count == STAGES_MAX)
                return error_set(err, -EINVAL, "there are more than %d stages", STAGES_MAX);
            if (!(part = add_part(recipe, words.count == 3 ? words.items[2] : "", err)))
                return err->code;
            part->first = at;
        }
        if (part)
            part->end = at + 1;
        else if (step_perform(&recipe->preamble, at, NULL, err) < 0)
            return error_wrap(err, "line %d", at->line);
    }
    return 0;
}

static void announce(const struct instruction *instruction) {
    AUTO_FREE char *flags = xstrdup("");
    for (size_t i = 0; i < instruction->flags.count; i++)
        free(TAKE_AS(flags, xasprintf("%s --%s", flags, instruction->flags.items[i])));
    report_step("line %d: %s%s %.200s", instruction->line, instruction->name, flags, instruction->text);
}

static int build_part(struct recipe *recipe, struct part *part, struct error *err);

/* What the FROM or the COPY of `part` starts from; NULL on failure. It is built, or else is not a stage and
 * has not been looked for. */
static struct part *need(struct recipe *recipe, struct part *part, const char *name, struct error *err) {
    int64_t number;
    struct part *needed = text_to_int(name, 0, part - recipe->parts - 1, &number)
                              ? &recipe->parts[number]
                              : find_part(recipe, name, part);
    if (!needed)
        return add_part(recipe, name, err);
    return needed->first && build_part(recipe, needed, err) < 0 ? NULL : needed;
}

static int perform(struct recipe *recipe, struct part *part, const struct instruction *at,
                   struct error *err) {
    bool is_from = at->verb == VERB_FROM;
    const struct scene *scope = is_from ? &recipe->preamble : &part->scene;
    AUTO_FREE char *word =
        is_from ? xmemdup(at->text, strcspn(at->text, SPACES)) : xstrdup(instruction_flag(at, "from") ?: "");
    AUTO_FREE char *platform = scene_expand(scope, instruction_flag(at, "platform") ?: PLATFORM, err);
    AUTO_FREE char *name = platform ? scene_expand(scope, word, err) : NULL;
    struct part *source = name && (is_from || *word) ? need(recipe, part, name, err) : NULL;
    if (name && !source && (is_from || *word))
        return err->code;
    announce(at);
    if (!name)
        return err->code;
    if (!skip_prefix(platform, PLATFORM) && !streq(platform, "amd64"))
        return error_set(err, -EINVAL, "sandboxes are " PLATFORM ", not %.100s", platform);
    if (source && !source->built && stage_from_name(&source->scene.stage, name, err) < 0)
        return err->code;
    if (source)
        source->built = true;
    if (!is_from)
        return step_perform(&part->scene, at, source ? &source->scene.stage : NULL, err);
    scene_start(&part->scene, &recipe->preamble, &source->scene);
    return 0;
}

static int build_part(struct recipe *recipe, struct part *part, struct error *err) {
    for (const struct instruction *at = part->first; !part->built && at < part->end; at++)
        if (perform(recipe, part, at, err) < 0)
            return err->code;
    part->built = true;
    return 0;
}

int recipe_build(const struct dockerfile *dockerfile, struct stage *out, struct error *err) {
    AUTO_FREE struct recipe *recipe = NEW(struct recipe);
    recipe->dockerfile = dockerfile;
    scene_start_preamble(&recipe->preamble, dockerfile->escape);
    int r = list_stages(recipe, err);
    const char *name = order_text("target");
    struct part *end = recipe->parts + recipe->count,
                *target = *name ? find_part(recipe, name, end) : end - 1;
    if (r == 0 && !target)
        r = error_set(err, -EINVAL, "the Dockerfile has no stage \"%s\"", name);
    else if (r == 0 && (r = build_part(recipe, target, err)) == 0)
        stage_from_stage(out, &target->scene.stage);
    for (size_t i = 0; i < recipe->count; i++) {
        if (r < 0)
            stage_note_refusals(&recipe->parts[i].scene.stage);
        scene_done(&recipe->parts[i].scene);
        free(recipe->parts[i].name);
    }
    scene_done(&recipe->preamble);
    return r;
}
