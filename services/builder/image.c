#include "image.h"

#include "guest.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "order.h"
#include "report.h"

enum {
    DOCUMENT_MAX = 4 << 20,
    INDEXES_MAX = 4,
    LAYERS_MAX = 256,
    /* Of the disk, for each MiB of compressed layers: they unpack to about three. */
    ROOM_FACTOR = 5,
    /* For an image that fills its disk all the same: how much the disk grows, and how often. */
    GROWTH_FACTOR = 4,
    GROWTHS_MAX = 2
};

struct image {
    /* One of the two. */
    struct registry *registry;
    struct tree *files;
    int spool;
    /* Descriptors: `digest` and `size`, and in an archive perhaps the `path` of the file. */
    json_t *layers;
};

static int locate(const struct image *image, const json_t *descriptor, bool is_manifest, struct extent *out,
                  struct error *err) {
    const char *digest = json_member_text(descriptor, "digest"), *path = json_member_text(descriptor, "path");
    if (!digest_valid(digest))
        return error_set(err, -EINVAL, "the image names the digest \"%.100s\", which is not SHA-256", digest);
    *out = (struct extent){image->spool};
    if (image->registry)
        return registry_get(image->registry, is_manifest, digest,
                            json_member_int(descriptor, "size") ?: DOCUMENT_MAX, out, err);
    const struct node *node =
        tree_find(image->files, *path ? path : PATH("blobs/sha256/%s", digest + strlen(DIGEST_PREFIX)));
    if (!node)
        return error_set(err, -EINVAL, "the archive lacks %.200s", *path ? path : digest);
    *out = node->content;
    return 0;
}

static int get_verified(const struct image *image, const json_t *descriptor, bool is_manifest,
                        struct extent *out, struct error *err) {
    const char *digest = json_member_text(descriptor, "digest");
    int64_t size = json_member_int(descriptor, "size");
    struct sha256 hash;
    if (locate(image, descriptor, is_manifest, out, err) < 0 || extent_hash(*out, &hash, err) < 0)
        return err->code;
    if (size > (int64_t)out->size)
        return error_set(err, -EINVAL, "%s is truncated: it has %ju of its %jd bytes", digest,
                         (uintmax_t)out->size, (intmax_t)size);
    if (!streq(sha256_to_hex(hash).text, digest + strlen(DIGEST_PREFIX)))
        return error_set(err, -EINVAL, "%s has the wrong digest: its content is " DIGEST_PREFIX "%s", digest,
                         sha256_to_hex(hash).text);
    return 0;
}

static int parse(struct extent content, const char *what, json_t **out, struct error *err) {
    AUTO_BYTES struct bytes text = {0};
    if (extent_read(content, DOCUMENT_MAX, what, &text, err) < 0)
        return err->code;
    json_decref(TAKE_AS(*out, json_loadb((char *)text.data, text.size, 0, NULL)));
    return *out ? 0 : error_set(err, -EINVAL, "%s is not JSON", what);
}

static int get_document(const struct image *image, const json_t *descriptor, bool is_manifest, json_t **out,
                        struct error *err) {
    const char *what = is_manifest ? "the image's manifest" : "the image's config";
    struct extent content = {0};
    if ((uint64_t)json_member_int(descriptor, "size") > DOCUMENT_MAX)
        return error_set(err, -EINVAL, "%s is larger than %d bytes", what, DOCUMENT_MAX);
    return get_verified(image, descriptor, is_manifest, &content, err) ?: parse(content, what, out, err);
}

/* What says nothing may run anywhere. */
static bool runs_here(const json_t *platform) {
    const char *os = json_member_text(platform, "os"),
               *architecture = json_member_text(platform, "architecture");
    return (!*os || streq(os, "linux")) && (!*architecture || streq(architecture, "amd64"));
}

/* Replaces an index by the manifest for this platform. */
static int descend(const struct image *image, json_t **document, struct error *err) {
    for (int depth = 0; json_object_get(*document, "manifests") && depth < INDEXES_MAX; depth++) {
        size_t index;
        json_t *entry, *chosen = NULL;
        json_array_foreach (json_object_get(*document, "manifests"), index, entry) {
            const json_t *platform = json_object_get(entry, "platform");
            if (chosen && !platform &&
                !json_equal(json_object_get(entry, "digest"), json_object_get(chosen, "digest")))
                return error_set(err, -EINVAL, "there are several images in it; give one");
            chosen = chosen ?: runs_here(platform) ? entry : NULL;
        }
        if (!chosen)
            return error_set(err, -EINVAL, "the image is not there for linux/amd64");
        AUTO_JSON json_t *descriptor = json_incref(chosen);
        if (get_document(image, descriptor, true, document, err) < 0)
            return err->code;
    }
    return json_is_array(json_object_get(*document, "layers"))
               ? 0
               : error_set(err, -EINVAL, "the manifest is neither OCI's nor Docker's version 2");
}

static int unpack_layers(struct stage *stage, void *arg, struct error *err) {
    const struct image *image = arg;
    size_t index, count = json_array_size(image->layers);
    const json_t *layer;
    json_array_foreach (image->layers, index, layer) {
        struct extent content = {0};
        report_note("layer %zu of %zu: %.1f MiB", index + 1, count,
                    (double)json_member_int(layer, "size") / MIB);
        if (get_verified(image, layer, false, &content, err) < 0 ||
            (content.size &&
             guest_upload(PATH("/v1/sandboxes/%s/layer", stage->sandbox_id.text), content, err) < 0))
            return error_wrap(err, "layer %zu", index + 1);
    }
    return 0;
}

static void take_config(struct stage *stage, const json_t *from) {
    size_t index;
    const json_t *pair;
    json_array_foreach (json_object_get(from, "Env"), index, pair) {
        AUTO_FREE char *name = xstrdup(json_string_value(pair) ?: "");
        char *value = name;
        if (*strsep(&value, "=") && value)
            (void)json_object_set_new(json_object_get(stage->config, "env"), name, json_text(value));
    }
    const char *workdir = json_member_text(from, "WorkingDir");
    (void)json_object_update_new(stage->config,
                                 json_pack("{ss so}", "user", json_member_text(from, "User"), "workdir",
                                           json_text(PATH("%s%s", *workdir != '/' ? "/" : "", workdir))));
    static const char *const LISTS[][2] = {
        {"Entrypoint", "entrypoint"}, {"Cmd", "command"}, {"Shell", "shell"}, {"OnBuild", "on_build"}};
    for (size_t i = 0; i < COUNT(LISTS); i++)
        if (json_is_array(json_object_get(from, LISTS[i][0])))
            (void)json_object_set(stage->config, LISTS[i][1], json_object_get(from, LISTS[i][0]));
}

static int unpack(struct stage *stage, struct image *image, const json_t *config, struct error *err) {
    if (!runs_here(config))
        return error_set(err, -EINVAL, "the image is for %.20s/%.20s, not linux/amd64",
                         json_member_text(config, "os"), json_member_text(config, "architecture"));
    if (json_array_size(image->layers) > LAYERS_MAX)
        return error_set(err, -EINVAL, "the image has more than %d layers", LAYERS_MAX);
    AUTO_JSON json_t *digests = json_array();
    uint64_t total = 0;
    size_t index;
    const json_t *layer;
    json_array_foreach (image->layers, index, layer) {
        uint64_t size = json_member_int(layer, "size");
        if (spool_check_size(size, "a layer", err) < 0 ||
            spool_check_size(total += size, "the image", err) < 0)
            return err->code;
        (void)json_array_append_new(digests, json_text(json_member_text(layer, "digest")));
    }
    if (image->registry)
        report_step("pulling %.200s: %.1f MiB", image->registry->name.text, (double)total / MIB);
    if (stage_from_template(stage, EMPTY_TEMPLATE, err) < 0)
        return err->code;
    take_config(stage, json_object_get(config, "config"));
    /* A power of two, since each size of the empty template costs a boot. */
    int64_t disk_mib = DISK_MIB_DEFAULT;
    while (disk_mib < DISK_MIB_MAX && disk_mib * MIB < total * ROOM_FACTOR)
        disk_mib *= 2;
    if (json_member_int(order_value("resources"), "disk_mib"))
        return stage_step(stage, TAKE(digests), unpack_layers, image, err);
    for (int growths = 0;; growths++, disk_mib *= GROWTH_FACTOR) {
        (void)json_object_set_new(stage->resources, "disk_mib", json_integer(disk_mib));
        int r = stage_step(stage, json_incref(digests), unpack_layers, image, err);
        /* That is the code of a full disk. */
        if (r != ERR_FAILED_PRECONDITION || growths == GROWTHS_MAX || disk_mib * GROWTH_FACTOR > DISK_MIB_MAX)
            return r;
        report_note("%s; trying a larger disk", err->message);
        stage_close(stage);
    }
}

static int from_document(struct stage *stage, struct image *image, json_t **document, struct error *err) {
    AUTO_JSON json_t *config = NULL;
    if (descend(image, document, err) < 0 ||
        get_document(image, json_object_get(*document, "config"), false, &config, err) < 0)
        return err->code;
    image->layers = json_object_get(*document, "layers");
    return unpack(stage, image, config, err);
}

int image_from_registry(struct stage *stage, struct registry *registry, char digest[80], struct error *err) {
    AUTO_CLOSE int spool = spool_open(err);
    if (spool < 0)
        return err->code;
    struct image image = {registry, .spool = spool};
    struct extent content = {spool};
    const char *version = registry->name.version;
    AUTO_JSON json_t *descriptor = json_pack("{ss}", "digest", version);
    AUTO_JSON json_t *document = NULL;
    struct sha256 hash;
    int r = digest_valid(version) ? get_verified(&image, descriptor, true, &content, err)
                                  : registry_get(registry, true, version, DOCUMENT_MAX, &content, err);
    if (r < 0 || extent_hash(content, &hash, err) < 0 ||
        parse(content, "the image's manifest", &document, err) < 0)
        return err->code;
    text_format(digest, 80, DIGEST_PREFIX "%s", sha256_to_hex(hash).text);
    return from_document(stage, &image, &document, err);
}

/* A file is named by its own hash, or else is plain tar, whose hash the config has. */
static json_t *describe_file(const struct image *image, const char *path, const char *fallback) {
    const struct node *node = tree_find(image->files, path);
    const char *name = path_last(path);
    name = skip_prefix(name, DIGEST_PREFIX) ?: name;
    AUTO_FREE char *digest =
        strspn(name, HEX_DIGITS) == 64 ? xasprintf(DIGEST_PREFIX "%.64s", name) : xstrdup(fallback);
    return json_pack("{ss ss sI}", "digest", digest, "path", path, "size",
                     (json_int_t)(node ? node->content.size : 0));
}

static int from_saved(struct stage *stage, struct image *image, const json_t *list, struct error *err) {
    const json_t *saved = json_array_get(list, 0), *path;
    if (json_array_size(list) != 1)
        return error_set(err, -EINVAL, "there are %zu images in the archive; save one",
                         json_array_size(list));
    AUTO_JSON json_t *descriptor = describe_file(image, json_member_text(saved, "Config"), "");
    AUTO_JSON json_t *config = NULL;
    AUTO_JSON json_t *layers = json_array();
    if (get_document(image, descriptor, false, &config, err) < 0)
        return err->code;
    const json_t *hashes = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    size_t index;
    json_array_foreach (json_object_get(saved, "Layers"), index, path)
        (void)json_array_append_new(layers,
                                    describe_file(image, json_string_value(path) ?: "",
                                                  json_string_value(json_array_get(hashes, index)) ?: ""));
    image->layers = layers;
    int r = unpack(stage, image, config, err);
    image->layers = NULL;
    return r;
}

int image_from_archive(struct stage *stage, struct tree *files, struct error *err) {
    struct image image = {.files = files, .spool = -1};
    const struct node *saved = tree_find(files, "manifest.json"),
                      *start = saved ?: tree_find(files, "index.json");
    AUTO_JSON json_t *document = NULL;
    if (!start)
        return error_set(err, -EINVAL,
                         "the archive has neither the manifest.json of `docker save` nor OCI's index.json");
    return parse(start->content, start->path, &document, err)
               ?: saved ? from_saved(stage, &image, document, err)
                        : from_document(stage, &image, &document, err);
}
