#include "supply.h"

#include <utlist.h>

#include "ask.h"
#include "base/pb.h"
#include "base/text.h"
#include "base_build.h"
#include "model/template.h"
#include "node.h"
#include "trust.h"

/* An image on its way. */
struct supply {
    /* A base's recipe; or a snapshot's id, with a mark if only its disk is wanted. */
    struct id key;
    struct want *wants;

    /* Of a fetch. */
    struct id name, organization_id;
    char request_id[65];
    Berth__Stored *stored;
    bool disk_only;
    Berth__Image *about;
    struct ask *ask;
    struct supply *prev, *next;
};

static struct supply *supplies;

/* Takes the hold on the image over. */
static void finish(void *arg, struct image *image, const struct error *err) {
    AUTO_FREE struct supply *supply = arg;
    DL_DELETE(supplies, supply);
    if (image && !supply->stored)
        image->recipe = supply->key;
    if (image)
        image_set_tenure(image, TENURE(CACHED));
    else if (supply->stored)
        image_draft_abandon(supply->name.text);
    for (struct want *want; (want = supply->wants);) {
        DL_DELETE(supply->wants, want);
        want->supply = NULL;
        want->image = image_hold(image);
        want->done(want->ctx, err);
    }
    image_release(&image);
    pb_free(supply->stored);
    pb_free(supply->about);
}

/* A new supply, for the caller to start; NULL if there was one. */
static struct supply *join(struct want *want, const char *key, done_fn *done, void *ctx) {
    struct supply *supply;
    DL_FOREACH (supplies, supply)
        if (streq(supply->key.text, key))
            break;
    bool is_new = !supply;
    if (is_new) {
        supply = NEW(struct supply);
        supply->key = id_from(key);
        FORMAT(supply->request_id, "%s", want->request_id ?: "");
        DL_APPEND(supplies, supply);
    }
    *want = (struct want){.supply = supply, .done = done, .ctx = ctx};
    DL_APPEND(supply->wants, want);
    return is_new ? supply : NULL;
}

static bool want_base(struct want *want, const Berth__SandboxSpec *spec, done_fn *done, void *ctx) {
    const Berth__Resources *resources = spec->resources;
    AUTO_FREE char *parts =
        xasprintf("%s %s %s %u %u %u %d", node.build, trust_root(), spec->template_digest, resources->vcpu,
                  resources->memory_mib, resources->disk_mib, template_starts(spec->config));
    struct id recipe;
    FORMAT(recipe.text, "%.32s", sha256_to_hex(sha256(parts, strlen(parts))).text);
    if ((want->image = image_hold_recipe(recipe.text)))
        return true;
    struct supply *supply = join(want, recipe.text, done, ctx);
    if (supply)
        base_build(spec, finish, supply);
    return false;
}

static int seal_draft(void *arg, struct error *err) {
    const struct supply *supply = arg;
    return image_draft_seal(supply->name.text, supply->about, TENURE(CACHED), err);
}

static void on_sealed(void *arg, const struct error *err) {
    struct supply *supply = arg;
    finish(supply, err ? NULL : image_add(supply->name.text, supply->about, TENURE(CACHED)), err);
}

static void on_fetched(void *arg, const Berth__TransferReply *reply, const struct error *err) {
    struct supply *supply = arg;
    if (err || !reply->image || !reply->image->resources) {
        finish(supply, NULL, err ?: &(struct error){-EPROTO, "berth-volume described no snapshot"});
        return;
    }
    supply->about = pb_copy(&reply->image->base);
    workers_run(node.files, seal_draft, on_sealed, supply);
}

/* Only berth-volume and the node can enter the folder that these files are in. */
static int make_draft(void *supply, struct error *err) {
    return image_draft_make(((struct supply *)supply)->name.text, 0666, err);
}

static void on_drafted(void *arg, const struct error *err) {
    struct supply *supply = arg;
    Berth__Transfer request = BERTH__TRANSFER__INIT;
    request.organization_id = supply->organization_id.text;
    request.request_id = supply->request_id;
    request.directory = supply->name.text;
    request.work_case = BERTH__TRANSFER__WORK_FETCH;
    request.fetch = supply->stored;
    request.disk_only = supply->disk_only;
    if (err)
        finish(supply, NULL, err);
    else
        ask_transfer(&supply->ask, &request, on_fetched, supply);
}

static bool want_stored(struct want *want, const Berth__Load *load, done_fn *done, void *ctx) {
    const Berth__Stored *stored = load->stored;
    /* After a boot, the node's copy of a full snapshot may have only the disk. */
    want->image = image_hold_id(stored->id);
    if (want->image && (load->boot || want->image->about->kind == KIND(FULL)))
        return true;
    image_release(&want->image);
    struct supply *supply = join(want, PATH("%s%s", stored->id, load->boot ? " disk" : ""), done, ctx);
    if (!supply)
        return false;
    supply->name = image_draft_name(&(Berth__Image){.id = stored->id});
    supply->organization_id = id_from(load->spec->organization_id);
    supply->stored = pb_copy(&stored->base);
    supply->disk_only = load->boot;
    workers_run(node.files, make_draft, on_drafted, supply);
    return false;
}

bool want_image(struct want *want, const Berth__Load *load, done_fn *done, void *ctx) {
    return load->stored ? want_stored(want, load, done, ctx) : want_base(want, load->spec, done, ctx);
}

int want_check(const Berth__Load *load, struct error *err) {
    const Berth__SandboxSpec *spec = load ? load->spec : NULL;
    if (!spec || !digest_valid(spec->template_digest) || resources_check(spec->resources, err) < 0 ||
        (load->stored && !id_valid(load->stored->id, SNAPSHOT_ID_PREFIX)))
        return error_set(err, -EINVAL, "the assignment is malformed");
    return 0;
}

void want_done(struct want *want) {
    struct supply *supply = TAKE(want->supply);
    image_release(&want->image);
    if (!supply)
        return;
    DL_DELETE(supply->wants, want);
    if (!supply->wants && supply->ask) {
        ask_cancel(&supply->ask);
        finish(supply, NULL, NULL);
    }
}
