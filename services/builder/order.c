#include "order.h"

#include "base/fs.h"
#include "client/client.h"
#include "host/host.h"
#include "model/image_name.h"
#include "model/template.h"
#include "secrets.h"
#include "json/network.h"
#include "json/template.h"

enum {
    OPTIONS_MAX = 1 << 20
};

struct order order;

const char *order_text(const char *key) {
    return json_member_text(order.options, key);
}

json_t *order_value(const char *key) {
    json_t *value = json_object_get(order.options, key);
    return json_is_null(value) ? NULL : value;
}

static void check_source(const struct fields *fields, bool has_archive) {
    static const char *const OF_A_DOCKERFILE[] = {"dockerfile", "file",         "target",
                                                  "build_args", "dockerignore", "secrets"};
    int sources = !!*field_text(fields, "from", 1024) + !!*field_text(fields, "sandbox_id", 63) +
                  !!*field_text(fields, "snapshot_id", 63) + field_bool(fields, "archive", false) +
                  !!field(fields, "e2b");
    bool builds = field(fields, "dockerfile") || (has_archive && !field_bool(fields, "archive", false));
    if (fields->err->code == 0 && sources + builds != 1)
        error_set(fields->err, -EINVAL,
                  "give one source: a context or dockerfile, from, sandbox_id, snapshot_id or an archive");
    if (field_bool(fields, "archive", false) && !has_archive)
        field_refuse(fields, "archive", "needs the archive as the body, with the options in X-Build-Options");
    for (size_t i = 0; !builds && i < COUNT(OF_A_DOCKERFILE); i++)
        if (field(fields, OF_A_DOCKERFILE[i]))
            field_refuse(fields, OF_A_DOCKERFILE[i], "goes only with a Dockerfile");
    if (field(fields, "sandbox_id") && !id_valid(order_text("sandbox_id"), "sbx_"))
        field_refuse(fields, "sandbox_id", "is malformed");
    if (field(fields, "snapshot_id") && !id_valid(order_text("snapshot_id"), SNAPSHOT_ID_PREFIX))
        field_refuse(fields, "snapshot_id", "is malformed");
}

static int check_options(bool has_archive, struct error *err) {
    struct fields fields = fields_open(
        order.options,
        "name from sandbox_id snapshot_id archive dockerfile file dockerignore secrets target build_args no_cache "
        "resources config network_policy credentials registries pull e2b",
        err);
    field_require(&fields, "name");
    order.name = field_text(&fields, "name", 256);
    check_source(&fields, has_archive);
    (void)field_text(&fields, "dockerfile", OPTIONS_MAX);
    (void)field_text(&fields, "file", PATH_MAX);
    (void)field_text(&fields, "dockerignore", IGNORE_FILE_MAX);
    (void)field_text(&fields, "target", 256);
    secrets_read(&fields);
    (void)field_bool(&fields, "no_cache", false);
    (void)field_resources(&fields);
    pb_free(field_template_config(&fields));
    struct pairs arguments = field_pairs(&fields, "build_args");
    pairs_done(&arguments);
    AUTO(strings_done) struct strings credentials = {0};
    field_texts(&fields, "credentials", SIZE_MAX, &credentials);
    struct fields network = fields_nested(&fields, "network_policy", NETWORK_POLICY_FIELDS);
    pb_free(field_network_policy(&network));
    field_check_registries(&fields);
    (void)field_choice(&fields, "pull", PULL_POLICIES);
    return err->code ?: template_name_check(order.name, err);
}

/* One that came with Berth, as the context. */
static int read_recipe(const char *name, struct error *err) {
    struct path path = host_installed(PATH("share/berth/recipes/%s", name));
    AUTO_CLOSE int directory = open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "%s", path.text);
    struct extent packed = {spool_open(err)};
    if (packed.fd < 0)
        return err->code;
    FILE *archive = checked(fdopen(packed.fd, "r"));
    if (tar_pack(directory, extent_append, &packed, err) == 0 && (order.files = tree_new(err)))
        (void)tree_add_archive(order.files, "", spool_read, archive, err);
    (void)fclose(archive);
    return err->code;
}

int order_read(struct error *err) {
    AUTO_FREE char *line = NULL;
    /* It stays, since the rest borrows from it. */
    static json_t *envelope;
    if (getline(&line, &(size_t){0}, stdin) < 0 || !(envelope = json_loads(line, 0, NULL)))
        return error_set(err, -EPROTO, "berth-builder is run by berth-edge");
    order.id = json_member_text(envelope, "id");
    client_options.socket = json_member_text(envelope, "socket");
    client_options.key = json_member_text(envelope, "key");

    /* The edge has written these options itself. */
    if ((order.options = json_object_get(envelope, "shared"))) {
        order.name = order_text("name");
        return order_value("recipe") ? read_recipe(order_text("recipe"), err) : 0;
    }

    bool has_archive = json_is_true(json_object_get(envelope, "has_archive"));
    AUTO_BYTES struct bytes body = {xcalloc(OPTIONS_MAX + 1, 1)};
    if (!has_archive && (body.size = fread(body.data, 1, OPTIONS_MAX + 1, stdin)) > OPTIONS_MAX)
        return error_set(err, -EINVAL,
                         "the body is more than %d bytes; an archive needs the header X-Build-Options",
                         OPTIONS_MAX);
    if (json_read_object(has_archive ? TEXT_BYTES(json_member_text(envelope, "options")) : body,
                         &order.options, err) < 0) {
        /* jansson quotes the text near a fault, which may be a password. */
        *(strstr(err->message, " near '") ?: strchr(err->message, '\0')) = '\0';
        return error_set(err, -EINVAL, "%s %s",
                         has_archive ? "X-Build-Options is"
                                     : "without X-Build-Options the body must be JSON, and is",
                         PATH("%s", err->message));
    }
    if (check_options(has_archive, err) < 0 || !has_archive)
        return err->code;
    if (!(order.files = tree_new(err)) || tree_add_archive(order.files, "", spool_read, stdin, err) < 0)
        return err->code;
    for (const void *padding; spool_read(stdin, &padding, err) > 0;)
        continue;
    return 0;
}
