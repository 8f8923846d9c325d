#include "mounts.h"

#include "cache_mounts.h"
#include "channel/mount_command.h"
#include "copy.h"
#include "guest.h"
#include "order.h"
#include "report.h"
#include "secrets.h"
#include "upload.h"

#define SECRET_PATH "/dev/shm/.berth-secret-"

enum {
    /* Each takes four of a command's words. */
    MOUNTS_MAX = 48
};

void mounts_done(struct mounts *mounts) {
    for (size_t i = 0; i < mounts->count; i++) {
        mount_spec_done(&mounts->items[i].spec);
        picks_done(&mounts->items[i].picks);
    }
    free(mounts->items);
}

int mounts_read(struct mounts *mounts, const struct scene *scene, const struct instruction *instruction,
                struct error *err) {
    AUTO(strings_done) struct strings flags = {0};
    instruction_flags(instruction, "mount", &flags);
    if (flags.count > MOUNTS_MAX)
        return error_set(err, -EINVAL, "it has more than %d mounts", MOUNTS_MAX);
    AUTO_JSON json_t *variables = flags.count ? scene_variables(scene) : NULL;
    mounts->items = xcalloc(flags.count + 1, sizeof *mounts->items);
    for (size_t i = 0; i < flags.count; i++) {
        struct mount_spec *spec = &mounts->items[mounts->count++].spec;
        if (mount_spec_parse(flags.items[i], (struct scope){variables, scene->escape}, spec, err) < 0)
            return err->code;
        if (!*spec->target)
            continue;
        AUTO_FREE char *absolute = scene_path(scene, spec->target);
        free(TAKE_AS(spec->target, copy_destination(absolute, "file")));
        if (streq(spec->target, "/"))
            return error_set(err, -EINVAL, "--mount: its target cannot be /");
    }
    return 0;
}

static int select_source(struct mount *mount, struct error *err) {
    struct selection selection = {&(struct strings){&mount->spec.source, 1}, order.files, mount->from};
    if (picks_select(&mount->picks, &selection, err) < 0)
        return err->code;
    return mount->picks.sources == 1
               ? 0
               : error_set(err, -EINVAL, "the source of %.300s must be one file or directory",
                           mount->spec.target);
}

static int prepare(struct mount *mount, size_t index, json_t *inputs, struct error *err) {
    const struct mount_spec *spec = &mount->spec;
    const char *template = mount->from ? mount->from->template : "",
               *snapshot = mount->from ? mount->from->snapshot_id.text : "";
    bool is_given = spec->type == MOUNT_SECRET && secret_find(spec->id);
    struct sha256 content = {0};
    if (spec->required && spec->type == MOUNT_SSH)
        return error_set(err, -EINVAL, "it requires an SSH agent, which a build does not have");
    if (spec->required && !is_given)
        return error_set(err, -EINVAL, "it requires the secret \"%.100s\", which the build was not given",
                         spec->id);
    if (spec->type == MOUNT_SSH)
        report_note("a build has no SSH agent, so that mount is left out");
    if (spec->type == MOUNT_BIND && !mount->from &&
        (select_source(mount, err) < 0 || picks_hash(&mount->picks, &content, err) < 0))
        return err->code;
    AUTO_JSON json_t *origin =
        json_pack("[i s s s s I I I]", spec->type, spec->id, spec->source, template, snapshot,
                  (json_int_t)spec->uid, (json_int_t)spec->gid, (json_int_t)spec->mode);
    mount->name = cache_label(
        json_pack("[s O I]", "mount", origin, (json_int_t)(spec->type == MOUNT_CACHE ? 0 : index)));
    return json_array_append_new(inputs, json_pack("[O s s s b b I]", origin, spec->target, spec->env,
                                                   sha256_to_hex(content).text, spec->read_only, is_given,
                                                   (json_int_t)spec->size));
}

static int by_target(const void *a, const void *b) {
    return strcmp(((const struct mount *)a)->spec.target, ((const struct mount *)b)->spec.target);
}

int mounts_prepare(struct mounts *mounts, struct stage *const *sources, json_t *inputs, struct error *err) {
    for (size_t i = 0; i < mounts->count; i++) {
        mounts->items[i].from = *mounts->items[i].spec.from ? *sources++ : NULL;
        if (prepare(&mounts->items[i], i, inputs, err) < 0)
            return err->code;
    }
    /* One that lies in another comes after it. */
    qsort(mounts->items, mounts->count, sizeof *mounts->items, by_target);
    return 0;
}

static struct path staged_path(const struct mount *mount) {
    return path_of(BUILD_STAGING "/%s", mount->name.text);
}

static int send_source(struct mount *mount, const char *sandbox_id, struct error *err) {
    if (mount->from && select_source(mount, err) < 0)
        return err->code;
    struct path path = staged_path(mount);
    const struct picks *picks = &mount->picks;
    AUTO(upload_free_at)
    struct upload *upload = upload_new((struct overrides){-1, -1, !mount->from, ""}, err);
    if (!upload || upload_add(upload, &(struct pick){picks->last_source}, path.text, err) < 0)
        return err->code;
    if (!picks_are_one_file(picks) && (upload_add_picks(upload, picks, true, path.text, err) < 0 ||
                                       upload_add_picks(upload, picks, false, path.text, err) < 0))
        return err->code;
    /* Or the host would hold the files of all of a step's mounts at once. */
    if (mount->from) {
        picks_done(&mount->picks);
        mount->picks = (struct picks){0};
    }
    return upload_send(upload, sandbox_id, LAYER_UPDATE, err);
}

static int send_cache(struct mount *mount, const char *sandbox_id, struct error *err) {
    struct extent kept = cache_mount_load(mount->name.text);
    if (kept.size)
        return guest_write_layer(sandbox_id, LAYER_UPDATE, kept, err);
    if (mount->from)
        return send_source(mount, sandbox_id, err);
    AUTO(upload_free_at)
    struct upload *upload = upload_new((struct overrides){mount->spec.uid, mount->spec.gid}, err);
    if (!upload || upload_add_directory(upload, staged_path(mount).text, mount->spec.mode, err) < 0)
        return err->code;
    return upload_send(upload, sandbox_id, LAYER_UPDATE, err);
}

static void add_words(json_t *words, const char *kind, const char *source, const char *target,
                      const char *access) {
    AUTO_JSON json_t *four = json_pack("[ssss]", kind, source, target, access);
    (void)json_array_extend(words, four);
}

static int send_secret(const struct mount *mount, const char *sandbox_id, json_t *words, json_t *env,
                       struct error *err) {
    const struct mount_spec *spec = &mount->spec;
    if (*spec->env && json_object_set_new(env, spec->env, secret_as_text(spec->id, err)) < 0)
        return err->code;
    if (!*spec->target)
        return 0;
    struct path path = path_of(SECRET_PATH "%s", mount->name.text);
    add_words(words, "secret", path.text, spec->target,
              PATH("%jd:%jd:%jd", (intmax_t)spec->uid, (intmax_t)spec->gid, (intmax_t)spec->mode));
    return guest_write_file(sandbox_id, path.text, 0400, *secret_find(spec->id), err);
}

/* Adds the mount's words for guestd to `words`. */
static int send_one(struct mount *mount, const char *sandbox_id, json_t *words, json_t *env,
                    struct error *err) {
    const struct mount_spec *spec = &mount->spec;
    const char *access = spec->read_only ? "ro" : "rw";
    switch (spec->type) {
    case MOUNT_TMPFS:
        add_words(words, "tmpfs", PATH("%jd", (intmax_t)spec->size), spec->target, access);
        return 0;
    case MOUNT_BIND:
    case MOUNT_CACHE:
        add_words(words, "bind", mount->name.text, spec->target, access);
        return spec->type == MOUNT_BIND ? send_source(mount, sandbox_id, err)
                                        : send_cache(mount, sandbox_id, err);
    case MOUNT_SECRET:
        return secret_find(spec->id) ? send_secret(mount, sandbox_id, words, env, err) : 0;
    default:
        return 0;
    }
}

static int ask_guestd(const char *sandbox_id, const char *verb, json_t *arguments, struct error *err) {
    json_t *words = json_pack("[sss]", GUESTD_PROGRAM, BUILD_MOUNTS_COMMAND, verb);
    (void)json_array_extend(words, arguments);
    AUTO_JSON json_t *command = json_pack("{so ss ss}", "command", words, "user", "root", "cwd", "/");
    return guest_run(sandbox_id, command, err) < 0 ? error_wrap(err, "cannot %s for the step", verb) : 0;
}

int mounts_attach(struct mounts *mounts, const char *sandbox_id, json_t *env, struct error *err) {
    AUTO_JSON json_t *words = json_array();
    for (struct mount *mount = mounts->items; mount < mounts->items + mounts->count; mount++) {
        if (send_one(mount, sandbox_id, words, env, err) < 0)
            return err->code;
        mounts->have_secret |= mount->spec.type == MOUNT_SECRET && secret_find(mount->spec.id);
        mounts->need_wipe |= mount->spec.type != MOUNT_TMPFS && mount->spec.type != MOUNT_SSH;
    }
    mounts->are_attached = json_array_size(words);
    return mounts->are_attached ? ask_guestd(sandbox_id, "mount", words, err) : 0;
}

void mounts_collect_caches(const struct mounts *mounts, const char *sandbox_id) {
    for (const struct mount *mount = mounts->items; mount < mounts->items + mounts->count; mount++)
        if (mount->spec.type == MOUNT_CACHE && !mount->spec.read_only)
            cache_mount_collect(mount->name.text, sandbox_id, staged_path(mount).text);
}

int mounts_detach(const struct mounts *mounts, const char *sandbox_id, struct error *err) {
    if (mounts->are_attached && ask_guestd(sandbox_id, "unmount", NULL, err) < 0)
        return err->code;
    return mounts->need_wipe ? ask_guestd(sandbox_id, "wipe", NULL, err) : 0;
}
