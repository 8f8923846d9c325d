#include "copy.h"

#include "base/clock.h"
#include "base/fs.h"
#include "guest.h"
#include "model/wire_error.h"
#include "picks.h"
#include "tar/writer.h"

struct job {
    const struct copy *copy;
    struct picks picks;
    /* -1 to leave it. */
    int64_t uid, gid, mode;
    struct archive *archive;
};

/* `table` is /etc/passwd or /etc/group. `ids` gets the entry's third and fourth fields; a number stands for
 * both. */
static int look_up(const struct stage *stage, const char *table, const char *name, int64_t ids[2],
                   struct error *err) {
    if (text_to_int(name, 0, INT32_MAX, &ids[0]) || streq(name, "root")) {
        ids[1] = ids[0] = streq(name, "root") ? 0 : ids[0];
        return 0;
    }
    AUTO_CLOSE int fd = spool_open(err);
    struct extent content = {fd};
    AUTO_BYTES struct bytes text = {0};
    if (fd < 0 ||
        guest_download(guest_route(stage->sandbox_id.text, "files", table).text, &content, err) < 0 ||
        extent_read(content, 4 * MIB, table, &text, err) < 0)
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
    job->uid = job->gid = job->copy->from ? -1 : 0;
    if (!*user)
        return 0;
    if (look_up(stage, "/etc/passwd", user, of_user, err) < 0 ||
        (group && look_up(stage, "/etc/group", group, of_group, err) < 0))
        return err->code;
    job->uid = of_user[0];
    job->gid = group ? of_group[0] : of_user[1];
    return 0;
}

static int write_content(void *archive, const void *data, size_t size, struct error *err) {
    return archive_write_data(archive, data, size) < 0
               ? error_set(err, -EIO, "cannot write to build.dir: %s", archive_error_string(archive))
               : 0;
}

static int write_node(const struct job *job, const struct node *node, const char *path, struct error *err) {
    AUTO(archive_entry_free_at) struct archive_entry *entry = checked(archive_entry_new());
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, job->mode < 0 ? node->mode : (node->mode & S_IFMT) | job->mode);
    archive_entry_set_uid(entry, job->uid < 0 ? node->uid : job->uid);
    archive_entry_set_gid(entry, job->gid < 0 ? node->gid : job->gid);
    archive_entry_set_mtime(entry, node->modified_at, 0);
    archive_entry_set_size(entry, (la_int64_t)node->content.size);
    if (node->target)
        archive_entry_copy_symlink(entry, node->target);
    if (archive_write_header(job->archive, entry) < ARCHIVE_WARN)
        return error_set(err, -EIO, "%.300s: %s", path, archive_error_string(job->archive));
    return extent_visit(node->content, write_content, job->archive, err);
}

/* One file takes the destination's name, unless that is a directory. */
static bool renames(const struct stage *stage, const struct job *job) {
    const char *destination = job->copy->destination;
    AUTO_JSON json_t *entry = NULL;
    if (!job->picks.one_file || destination[strlen(destination) - 1] == '/')
        return false;
    (void)guest_stat(stage->sandbox_id.text, destination, &entry, &(struct error){0});
    return !streq(json_member_text(entry, "file_type"), "directory");
}

static int write_all_nodes(const struct stage *stage, const struct job *job, struct error *err) {
    const char *destination = job->copy->destination;
    if (renames(stage, job))
        return write_node(job, job->picks.items[0].node, destination, err);
    struct job of_directory = *job;
    of_directory.mode = -1;
    int r = write_node(&of_directory,
                       &(struct node){.mode = S_IFDIR | 0755, .modified_at = clock_now() / 1000000},
                       destination, err);
    for (size_t i = 0; r == 0 && i < job->picks.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", destination, job->picks.items[i].name);
        r = write_node(job, job->picks.items[i].node, path, err);
    }
    return r;
}

static int perform(struct stage *stage, void *arg, struct error *err) {
    struct job *job = arg;
    const struct copy *copy = job->copy;
    AUTO(tree_free_at) struct tree *fetched = copy->from ? tree_new(err) : NULL;
    if (copy->from && (!fetched || picks_fetch(&job->picks, copy->from, copy->sources, fetched, err) < 0))
        return err->code;
    AUTO_CLOSE int fd = spool_open(err);
    AUTO(archive_write_free_at) struct archive *archive = checked(archive_write_new());
    job->archive = archive;
    if (fd < 0 || find_owner(stage, job, err) < 0)
        return err->code;
    if (archive_write_set_format_gnutar(archive) || archive_write_open_fd(archive, fd))
        return error_set(err, -EIO, "cannot write to build.dir");
    if (write_all_nodes(stage, job, err) < 0)
        return err->code;
    if (archive_write_close(archive))
        return error_set(err, -EIO, "cannot write to build.dir: %s", archive_error_string(archive));
    return guest_upload(PATH("/v1/sandboxes/%s/layer?merge=true", stage->sandbox_id.text),
                        (struct extent){fd, 0, lseek(fd, 0, SEEK_END)}, err);
}

int copy_files(struct stage *stage, const struct copy *copy, struct error *err) {
    struct job job = {copy, .mode = *copy->mode ? strtol(copy->mode, NULL, 8) : -1};
    if (*copy->mode && !text_is(copy->mode, "01234567", 3, 4))
        return error_set(err, -EINVAL, "--chmod must be octal, such as 755");
    struct sha256 hash;
    int r = copy->from ? 0 : picks_select(&job.picks, copy->tree, copy->sources, err);
    if (copy->inline_files)
        picks_add_files(&job.picks, copy->inline_files);
    r = r ?: picks_hash(&job.picks, &hash, err);
    if (r == 0)
        r = stage_step(stage,
                       json_pack("[s o o s s o o o]", sha256_to_hex(hash).text, json_text(copy->destination),
                                 json_texts(copy->sources->items, copy->sources->count),
                                 copy->from ? copy->from->template : "",
                                 copy->from ? copy->from->snapshot_id.text : "", json_text(copy->owner),
                                 json_text(copy->mode), json_boolean(job.picks.one_file)),
                       perform, &job, err);
    free(job.picks.items);
    return r;
}

int copy_workdir(struct stage *stage, char *destination, struct error *err) {
    AUTO_FREE char *directory = destination;
    AUTO_FREE char *clean = path_clean(directory);
    stage_set(stage, "workdir", json_text(PATH("/%s", clean)));
    return copy_files(stage,
                      &(struct copy){&(struct strings){0}, .destination = directory,
                                     .owner = stage_get(stage, "user"), .mode = ""},
                      err);
}

char *copy_destination(const char *absolute, const char *written) {
    AUTO_FREE char *clean = path_clean(absolute);
    const char *last = path_last(written);
    return xasprintf("/%s%s", clean, *clean && (!*last || streq(last, ".") || streq(last, "..")) ? "/" : "");
}
