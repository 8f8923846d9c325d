#include "copy.h"

#include "base/fs.h"
#include "guest.h"
#include "mode.h"
#include "model/wire_error.h"
#include "upload.h"

struct job {
    const struct copy *copy;
    struct picks *picks;
    struct overrides overrides;
    bool is_first;
};

/* `table` is /etc/passwd or /etc/group. `ids` gets the entry's third and fourth fields; a number stands for
 * both. */
static int look_up(const struct stage *stage, const char *table, const char *name, int64_t ids[2],
                   struct error *err) {
    if (text_to_int(name, 0, INT32_MAX, &ids[0]) || streq(name, "root")) {
        ids[1] = ids[0] = streq(name, "root") ? 0 : ids[0];
        return 0;
    }
    AUTO_BYTES struct bytes text = {0};
    if (guest_read_file(stage->sandbox_id.text, table, 4 * MIB, &text, err) < 0)
        return err->code;
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) {
        if (!streq(strsep(&line, ":"), name) || !strsep(&line, ":") ||
            !text_to_int(strsep(&line, ":") ?: "", 0, INT32_MAX, &ids[0]))
            continue;
        ids[1] = strtoll(line ?: "", NULL, 10);
        return 0;
    }
    return error_set(err, ERR_NOT_FOUND, "%s has no \"%.64s\"", table, name);
}

static int find_owner(const struct stage *stage, struct job *job, struct error *err) {
    AUTO_FREE char *user = xstrdup(job->copy->owner);
    char *group = user;
    (void)strsep(&group, ":");
    int64_t of_user[2] = {0}, of_group[2] = {0};
    job->overrides = (struct overrides){-1, -1, !job->copy->selection.from, job->copy->mode};
    if (!*user)
        return 0;
    if (look_up(stage, "/etc/passwd", user, of_user, err) < 0 ||
        (group && look_up(stage, "/etc/group", group, of_group, err) < 0))
        return err->code;
    job->overrides.uid = of_user[0];
    job->overrides.gid = group ? of_group[0] : of_user[1];
    return 0;
}

static int gather(const struct copy *copy, struct picks *picks, struct error *err) {
    return picks_select(picks, &copy->selection, err) ?: copy->unpacks ? picks_unpack(picks, err) : 0;
}

/* An octal --chmod is also for the directories that the destination needs. Whoever may read them may enter
 * them. */
static mode_t mode_of_new_directories(const struct job *job) {
    mode_t mode = 0755;
    if (text_is(job->copy->mode, DIGITS, 1, SIZE_MAX) && !job->picks->unpacked)
        (void)mode_apply(job->copy->mode, &mode);
    return mode | (mode & 0444) >> 2;
}

/* Those of `path` that end past its first `existing` bytes, and within its first `length`. */
static int add_directories(const struct job *job, struct upload *upload, const char *path, size_t existing,
                           size_t length, struct error *err) {
    for (size_t end = existing + 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        AUTO_FREE char *directory = xmemdup(path, end);
        if (upload_add_directory(upload, directory, mode_of_new_directories(job), err) < 0)
            return err->code;
    }
    return 0;
}

/* In two layers: first the directories that are made only where they are missing. */
static int send_picks(const char *sandbox_id, const struct job *job, const struct resolved *to,
                      enum layer_mode mode, struct error *err) {
    const char *written = job->copy->destination;
    size_t length = strlen(to->path);
    bool exists = to->existing_length == length;
    bool renames = picks_are_one_file(job->picks) && written[strlen(written) - 1] != '/' &&
                   !(exists && to->is_directory);
    if (length >= PATH_MAX)
        return error_set(err, -EINVAL, "the destination is longer than %d bytes", PATH_MAX - 1);
    if (exists && !to->is_directory && !renames)
        return error_set(err, -EINVAL, "/%.300s is not a directory", to->path);
    if (renames)
        length = (strrchr(to->path, '/') ?: to->path) - to->path;

    AUTO(upload_free_at) struct upload *directories = upload_new(job->overrides, err);
    AUTO(upload_free_at) struct upload *files = directories ? upload_new(job->overrides, err) : NULL;
    if (!files || add_directories(job, directories, to->path, to->existing_length, length, err) < 0 ||
        upload_add_picks(directories, job->picks, true, to->path, err) < 0 ||
        (renames ? upload_add(files, job->picks->items, to->path, err)
                 : upload_add_picks(files, job->picks, false, to->path, err)) < 0)
        return err->code;
    return upload_send(directories, sandbox_id, job->copy->replaces ? LAYER_APPLY : LAYER_MERGE, err)
               ?: upload_send(files, sandbox_id, mode, err);
}

/* In a layer such a file would remove others, where a copy is to keep it. */
static bool has_whiteout_name(const struct picks *picks) {
    for (size_t i = 0; i < picks->count; i++)
        if (skip_prefix(path_last(picks->items[i].name), ".wh."))
            return true;
    return false;
}

static int perform(struct stage *stage, void *arg, struct error *err) {
    struct job *job = arg;
    const struct copy *copy = job->copy;
    struct stage *from = copy->selection.from;
    if ((copy->provide && copy->provide(from, copy->ctx, err) < 0) ||
        (from && gather(copy, job->picks, err) < 0) || find_owner(stage, job, err) < 0)
        return err->code;
    struct resolved to = {copy->replaces ? path_clean(copy->destination) : NULL, .is_directory = true};
    int r = copy->replaces ? 0 : guest_resolve(stage->sandbox_id.text, copy->destination, &to, err);
    /* An archive is unpacked as a layer is. So is the first copy to an empty disk, since what every guest is
     * given would be in its way. */
    bool applies =
        (copy->replaces || job->picks->unpacked || job->is_first) && !has_whiteout_name(job->picks);
    enum layer_mode mode = copy->spares_directories ? LAYER_MERGE : LAYER_UPDATE;
    if (r == 0)
        r = send_picks(stage->sandbox_id.text, job, &to, applies ? LAYER_APPLY : mode, err);
    free(to.path);
    return r;
}

static json_t *inputs_of(const struct copy *copy, const struct picks *picks, struct sha256 hash) {
    const struct selection *selection = &copy->selection;
    const struct stage *from = selection->from;
    const struct strings *excludes = selection->excludes ?: &(struct strings){0};
    return json_pack(
        "[s o o o s s o o o b b b b b b]", sha256_to_hex(hash).text, json_text(copy->destination),
        json_texts(selection->sources->items, selection->sources->count),
        json_texts(excludes->items, excludes->count), from ? from->template : "",
        from ? from->snapshot_id.text : "", json_text(copy->version ?: ""), json_text(copy->owner),
        json_text(copy->mode), picks_are_one_file(picks), !!picks->unpacked, selection->parents,
        copy->replaces, copy->spares_directories, copy->unpacks);
}

int copy_files(struct stage *stage, const struct copy *copy, struct error *err) {
    AUTO(picks_done) struct picks picks = {0};
    struct job job = {copy, &picks, .is_first = stage->is_blank};
    struct sha256 hash;
    if (*copy->mode && !mode_apply(copy->mode, &(mode_t){0}))
        return error_set(err, -EINVAL, "--chmod must be octal, such as 755, or symbolic, such as u+x");
    /* A stage's files are read only if the step is not in the cache. */
    if (!copy->selection.from && gather(copy, &picks, err) < 0)
        return err->code;
    if (copy->inline_files)
        picks_add_files(&picks, copy->inline_files);
    if (picks_hash(&picks, &hash, err) < 0)
        return err->code;
    return stage_step(stage, inputs_of(copy, &picks, hash), perform, &job, err);
}

int copy_workdir(struct stage *stage, char *destination, struct error *err) {
    AUTO_FREE char *directory = destination;
    AUTO_FREE char *clean = path_clean(directory);
    stage_set(stage, "workdir", json_text(PATH("/%s", clean)));
    return copy_files(
        stage,
        &(struct copy){
            {&(struct strings){0}}, .destination = directory, .owner = stage_get(stage, "user"), .mode = ""},
        err);
}

char *copy_destination(const char *absolute, const char *written) {
    AUTO_FREE char *clean = path_clean(absolute);
    const char *last = path_last(written);
    return xasprintf("/%s%s", clean, *clean && (!*last || streq(last, ".") || streq(last, "..")) ? "/" : "");
}
