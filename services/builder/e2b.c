#include "e2b.h"

#include "base/clock.h"
#include "copy.h"
#include "guest.h"
#include "http/url.h"
#include "model/image_name.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "order.h"
#include "pull.h"
#include "report.h"
#include "settings/settings.h"
#include "words.h"

#define DEFAULT_USER "user"
#define TYPES "RUN COPY ENV WORKDIR USER"
/* With the name as $1. Debian's tool, or else BusyBox's. */
#define ADD_USER                                                                                             \
    "id -u \"$1\" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash \"$1\" || adduser -D \"$1\""
#define GRANT_SUDO                                                                                           \
    "mkdir -p /etc/sudoers.d && echo \"$1 ALL=(ALL:ALL) NOPASSWD: ALL\" >/etc/sudoers.d/user && chmod 440 /etc/sudoers.d/user"

/* With the first of these package managers that the image has. It fails soon where there is no network. */
#define INSTALL_TOOLS                                                                                        \
    "has() { command -v \"$1\" >/dev/null; }\n"                                                              \
    "for tool in sudo curl git; do has $tool || set -- \"$@\" $tool; done\n"                                 \
    "[ $# != 0 ] || exit 0\n"                                                                                \
    "set -- \"$@\" ca-certificates\n"                                                                        \
    "if has apt-get; then\n"                                                                                 \
    "    export DEBIAN_FRONTEND=noninteractive\n"                                                            \
    "    apt-get -qq -o Acquire::Retries=0 update &&\n"                                                      \
    "        apt-get -qq -o Dpkg::Options::=--force-confold install -y --no-install-recommends \"$@\"\n"     \
    "elif has apk; then apk add --no-cache \"$@\"\n"                                                         \
    "elif has dnf; then dnf install -y \"$@\"\n"                                                             \
    "elif has microdnf; then microdnf install -y \"$@\"\n"                                                   \
    "elif has yum; then yum install -y \"$@\"\n"                                                             \
    "elif has zypper; then zypper --non-interactive install \"$@\"\n"                                        \
    "elif has pacman; then pacman -Sy --noconfirm --needed \"$@\"\n"                                         \
    "else echo 'the image has no package manager'; exit 1; fi"
/* Directories are enough to install in. Files keep their modes, and what is private stays so. */
#define OPEN_DIRECTORIES                                                                                     \
    "mkdir -p /usr/local /code && find /usr/local /code -type d -perm -005 -exec chmod a+w {} +"

enum {
    STEPS_MAX = 1024,
    ARGUMENTS_MAX = 2048
};

enum type {
    TYPE_RUN,
    TYPE_COPY,
    TYPE_ENV,
    TYPE_WORKDIR,
    TYPE_USER
};

struct step {
    enum type type;
    struct strings args;
    const char *hash;
    bool force;
};

static void step_done(struct step *step) {
    strings_done(&step->args);
}

static json_t *recipe(const char *key) {
    return json_object_get(order_value("e2b"), key);
}

static const char *argument(const struct step *step, size_t index) {
    return index < step->args.count ? step->args.items[index] : "";
}

static int read_step(size_t index, struct step *step, struct error *err) {
    err->code = 0;
    struct fields fields =
        fields_item(&(struct fields){.err = err}, "steps", json_array_get(recipe("steps"), index), index,
                    "type args force filesHash forceUpload resolveSymlinks gzip");
    field_require(&fields, "type");
    step->type = field_choice(&fields, "type", TYPES);
    step->hash = field_text(&fields, "filesHash", 128);
    step->force = field_bool(&fields, "force", false);
    field_texts(&fields, "args", ARGUMENTS_MAX, &step->args);
    if (step->type == TYPE_ENV ? step->args.count % 2 : step->args.count < 1U + (step->type == TYPE_COPY))
        field_refuse(&fields, "args", "are too few");
    if (step->type == TYPE_COPY)
        field_require(&fields, "filesHash");
    return err->code;
}

int e2b_check(struct error *err) {
    struct fields fields = fields_open(
        order_value("e2b"),
        "fromImage fromTemplate fromImageRegistry force steps startCmd readyCmd names minFreeDiskMb", err);
    struct fields login =
        fields_nested(&fields, "fromImageRegistry", "type username password serviceAccountJson");
    (void)field_choice(&login, "type", "registry gcp");
    (void)field_text(&fields, "startCmd", CONFIG_BYTES_MAX);
    (void)field_text(&fields, "readyCmd", CONFIG_BYTES_MAX);
    (void)field_int(&fields, "minFreeDiskMb", 0, DISK_MIB_MAX, 0);
    if (!*field_text(&fields, "fromImage", 1024) == !*field_text(&fields, "fromTemplate", 1024))
        field_refuse(&fields, "fromImage", "or fromTemplate is required, and not both");
    for (size_t i = 0, count = json_array_size(field_list(&fields, "steps", STEPS_MAX));
         err->code == 0 && i < count; i++) {
        AUTO(step_done) struct step step = {0};
        (void)read_step(i, &step, err);
    }
    return err->code;
}

static json_t *in_bash(const char *script) {
    return json_pack("[ssss]", "/bin/bash", "-l", "-c", script);
}

static int execute(struct stage *stage, void *command, struct error *err) {
    return guest_run(stage->sandbox_id.text, command, err);
}

/* Takes `words` over. */
static int run(struct stage *stage, json_t *words, const char *user, const char *directory,
               struct error *err) {
    AUTO_JSON json_t *command =
        json_pack("{so sO ss ss}", "command", words, "env", json_object_get(stage->config, "env"), "user",
                  user, "cwd", directory);
    return stage_step(stage, json_incref(command), execute, command, err);
}

/* What E2B does to every template, and a build can do without. A failure leaves nothing, in the cache either.
 */
static int provision(struct stage *stage, const char *script, const char *lack, struct error *err) {
    int r = run(stage, json_pack("[ssss]", "/bin/sh", "-c", script, "sh"), "root", "/", err);
    if (r != ERR_OPERATION_FAILED)
        return r;
    stage_note_refusals(stage);
    report_note("%s; the build goes on", lack);
    stage_close(stage);
    return 0;
}

static int add_user(struct stage *stage, const char *script, const char *name, struct error *err) {
    stage_set(stage, "user", json_text(name));
    /* A number, or one with a group, needs no account. */
    if (streq(name, "root") || text_is(name, DIGITS, 1, 10) || strchr(name, ':'))
        return 0;
    return run(stage, json_pack("[sssss]", "/bin/sh", "-c", script, "sh", name), "root", "/", err);
}

static char *absolute(const struct stage *stage, const char *path) {
    const char *user = stage_get(stage, "user");
    AUTO_FREE char *home =
        streq(user, "root") ? xstrdup("/root") : xasprintf("/home/%.*s", (int)strcspn(user, ":"), user);
    bool from_home = streq(path, "~") || skip_prefix(path, "~/");
    AUTO_FREE char *joined =
        xasprintf("%s/%s",
                  *path == '/'                                 ? ""
                  : from_home || !*stage_get(stage, "workdir") ? home
                                                               : stage_get(stage, "workdir"),
                  path + from_home);
    return copy_destination(joined, path);
}

/* ---- COPY ---- */

struct download {
    struct id upload_id;
    int number;
    struct evbuffer *part;
};

static int keep(void *part, const void *data, size_t size, struct error *err) {
    return evbuffer_add(part, data, size);
}

static ssize_t read_part(void *arg, const void **data, struct error *err) {
    struct download *download = arg;
    AUTO(request_done) struct request request = {0};
    (void)evbuffer_drain(download->part, SIZE_MAX);
    if (request_prepare(&request, "GET",
                        PATH("/template-uploads/%s/%d", download->upload_id.text, download->number++), NULL,
                        err) < 0 ||
        request_stream(&request, keep, download->part, err) < 0)
        return err->code;
    *data = evbuffer_pullup(download->part, -1);
    return (ssize_t)evbuffer_get_length(download->part);
}

static int do_copy(struct stage *stage, const struct step *step, struct error *err) {
    AUTO_FREE char *hash = url_encode(step->hash);
    AUTO_JSON json_t *upload = NULL;
    if (api("GET", PATH("/templates/any/files/%s", hash), NULL, &upload, err) < 0)
        return err->code;
    AUTO_BUFFER struct evbuffer *part = checked(evbuffer_new());
    struct download download = {id_from(json_member_text(upload, "id")), .part = part};
    if (!*download.upload_id.text)
        return error_set(err, ERR_NOT_FOUND, "its files have not been uploaded");
    AUTO(tree_free_at) struct tree *files = tree_new(err);
    if (!files || tree_add_archive(files, "", read_part, &download, err) < 0)
        return err->code;

    /* The archive has only what a pattern matched, so the directory before the pattern stands for that. */
    AUTO_FREE char *source = path_clean(argument(step, 0));
    char *wildcard = tree_find(files, source) ? NULL : strpbrk(source, "*?[{");
    if (wildcard)
        *(char *)(memrchr(source, '/', wildcard - source) ?: source) = '\0';
    AUTO_FREE char *destination = absolute(stage, argument(step, 1));
    return copy_files(
        stage,
        &(struct copy){{&(struct strings){(char *[]){source}, 1}, files},
                       .destination = destination,
                       .owner = *argument(step, 2) ? argument(step, 2) : stage_get(stage, "user"),
                       .mode = argument(step, 3),
                       .spares_directories = true},
        err);
}

/* ---- The other steps ---- */

static int do_env(struct stage *stage, const struct step *step, struct error *err) {
    json_t *env = json_object_get(stage->config, "env");
    AUTO_JSON json_t *before = json_pack("{ss}", "PATH", GUEST_PATH);
    (void)json_object_update(before, env);
    for (size_t i = 0; i < step->args.count; i += 2) {
        AUTO_FREE char *value =
            stage_expand(argument(step, i + 1), (struct scope){before, '\\', QUOTING_NONE}, err);
        if (!value)
            return err->code;
        (void)json_object_set_new(env, argument(step, i), json_text(value));
    }
    return 0;
}

static int perform(struct stage *stage, size_t index, struct error *err) {
    AUTO(step_done) struct step step = {0};
    if (read_step(index, &step, err) < 0)
        return err->code;
    const char *first = argument(&step, 0);
    report_step("step %zu: %s %.200s", index + 1,
                json_member_text(json_array_get(recipe("steps"), index), "type"), first);
    if (step.force)
        (void)json_object_set_new(order.options, "no_cache", json_true());
    switch (step.type) {
    case TYPE_RUN:
        return run(stage, in_bash(first), *argument(&step, 1) ? argument(&step, 1) : stage_get(stage, "user"),
                   stage_get(stage, "workdir"), err);
    case TYPE_COPY:
        return do_copy(stage, &step, err);
    case TYPE_ENV:
        return do_env(stage, &step, err);
    case TYPE_WORKDIR:
        return copy_workdir(stage, absolute(stage, first), err);
    default:
        return add_user(stage, ADD_USER, first, err);
    }
}

/* An image gives its disk and its variables. */
static int start_from_image(struct stage *stage, const char *name, struct error *err) {
    const json_t *login = recipe("fromImageRegistry");
    const char *account = json_member_text(login, "serviceAccountJson");
    struct image_name image;
    if (image_name_parse(name, setting_text("build.default_registry"), &image, err) < 0)
        return err->code;
    if (json_is_object(login))
        (void)json_object_set_new(order.options, "registries",
                                  json_pack("[{ss ss ss}]", "host", image.registry, "username",
                                            *account ? "_json_key" : json_member_text(login, "username"),
                                            "password",
                                            *account ? account : json_member_text(login, "password")));
    if (json_is_true(recipe("force")))
        (void)json_object_set_new(order.options, "pull", json_string("always"));
    if (stage_from_name(stage, image.text, err) < 0)
        return err->code;
    (void)json_object_update_new(stage->config,
                                 json_pack("{s[] s[] ss}", "entrypoint", "command", "workdir", ""));
    if (provision(stage, INSTALL_TOOLS, "sudo, curl and git could not all be installed", err) < 0)
        return err->code;
    return add_user(stage, "{ " ADD_USER "; } && " GRANT_SUDO, DEFAULT_USER, err);
}

static int start(struct stage *stage, struct error *err) {
    const char *image = json_string_value(recipe("fromImage")) ?: "",
               *template = json_string_value(recipe("fromTemplate")) ?: "";
    if (streq(image, "e2bdev/base") || streq(image, "e2bdev/base:latest"))
        template = DEFAULT_TEMPLATE;
    report_step("reading %s", *template ? template : image);
    if (!*template)
        return start_from_image(stage, image, err);
    if (stage_from_name(stage, template, err) < 0)
        return err->code;
    if (streq(template, DEFAULT_TEMPLATE))
        stage_set(stage, "user", json_string(DEFAULT_USER));
    return *stage_get(stage, "user") ? 0 : add_user(stage, ADD_USER, DEFAULT_USER, err);
}

int e2b_build(struct stage *stage, struct error *err) {
    (void)json_object_set_new(order.options, "no_cache", json_boolean(json_is_true(recipe("force"))));
    int r = start(stage, err);
    for (size_t i = 0; r == 0 && i < json_array_size(recipe("steps")); i++)
        r = perform(stage, i, err);
    if (r < 0) {
        stage_note_refusals(stage);
        return r;
    }
    /* Last, so that it covers what the steps have installed. */
    report_step("letting every user write in /usr/local and /code");
    return provision(stage, OPEN_DIRECTORIES, "that could not be done", err);
}

void e2b_finish(struct stage *stage) {
    const char *command = json_string_value(recipe("startCmd")) ?: "",
               *ready = json_string_value(recipe("readyCmd")) ?: "";
    if (*command)
        (void)json_object_update_new(stage->config,
                                     json_pack("{s[] so}", "entrypoint", "command", in_bash(command)));
    if (*command || *ready)
        (void)json_object_update_new(
            stage->config, json_pack("{so si ss}", "ready_command", *ready ? in_bash(ready) : json_array(),
                                     "ready_port", 0, "ready_timeout", duration_format(READY_MS_MAX).text));
    (void)json_object_set_new(stage->resources, "disk_mib",
                              json_integer(json_member_int(stage->resources, "disk_mib") +
                                           json_integer_value(recipe("minFreeDiskMb"))));
}
