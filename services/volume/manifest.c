#include "manifest.h"

#include "base/pb.h"
#include "base/text.h"
#include "channel/message.h"
#include "keys.h"
#include "model/spec.h"
#include "store.h"

/* About 130 bytes for each MiB of the largest disk and memory. */
#define MANIFEST_MAX (256 * MIB)
#define FILE_MAX ((DISK_MIB_MAX + GUEST_JOURNAL_MIB) * MIB)
/* Above what the three files can come to, and far below where a sum with a length would wrap. */
#define PACK_MAX (4 * FILE_MAX)
enum {
    ENVELOPE_FORMAT = 1
};

void manifest_done(struct manifest *manifest) {
    pb_free(TAKE(manifest->content));
}

const Berth__StoredFile *manifest_file(const Berth__Manifest *manifest, size_t index) {
    return index == 0 ? manifest->disk : index == 1 ? manifest->memory : manifest->state;
}

struct mask mask_from(ProtobufCBinaryData bytes) {
    struct mask mask = {0};
    if (bytes.len)
        memcpy(mask.words, bytes.data, MIN(bytes.len, sizeof mask.words));
    return mask;
}

/* Without its hash, a manifest could name itself as what it starts from. */
static bool is_pinned(const Berth__Stored *origin) {
    return !origin ||
           (id_valid(origin->id, SNAPSHOT_ID_PREFIX) && origin->manifest_sha256.len == sizeof(struct sha256));
}

static bool well_formed(const Berth__Manifest *manifest, const char *id) {
    if (!manifest || !manifest->image ||
        resources_check(manifest->image->resources, &(struct error){0}) < 0 ||
        !digest_valid(manifest->image->template_digest) || manifest->n_packs == 0 ||
        !streq(manifest->packs[0]->id, id) || !is_pinned(manifest->stored_base) ||
        !is_pinned(manifest->image->template_disk))
        return false;
    for (size_t i = 0; i < manifest->n_packs; i++)
        if (!id_valid(manifest->packs[i]->id, SNAPSHOT_ID_PREFIX) ||
            !id_valid(manifest->packs[i]->key_id, "dek_"))
            return false;
    for (size_t i = 0; i < MANIFEST_FILE_COUNT; i++)
        if (manifest_file(manifest, i) && manifest_file(manifest, i)->size > FILE_MAX)
            return false;
    PIECE_FOREACH (piece, manifest) {
        uint64_t size = manifest_file(manifest, file_)->size;
        bool has_data = piece->data_mask.len;
        if (piece->window >= howmany(size, WINDOW_BYTES) || piece->pack >= manifest->n_packs ||
            (has_data && (piece->sha256.len != sizeof(struct sha256) || piece->length <= ENCRYPTED_EXTRA ||
                          piece->length > PIECE_MAX || piece->offset > PACK_MAX)))
            return false;
    }
    return true;
}

int manifest_read(const char *organization_id, const Berth__Stored *stored, struct manifest *out,
                  struct error *err) {
    if (!id_valid(stored->id, SNAPSHOT_ID_PREFIX))
        return error_set(err, -EINVAL, "a snapshot's id is malformed");
    AUTO_BYTES struct bytes object = {0};
    int r = store->get(MANIFEST_KEY(stored->id), MANIFEST_MAX, &object, err);
    if (r < 0)
        return r == -ENOENT
                   ? error_set(err, r, "the manifest of %s is missing from the object store", stored->id)
                   : r;
    struct sha256 hash = sha256(object.data, object.size);
    ProtobufCBinaryData wanted = stored->manifest_sha256;
    AUTO_PB Berth__Envelope *envelope = pb_unpack(&berth__envelope__descriptor, object.data, object.size);
    struct error damaged;
    error_set(&damaged, -EBADMSG, "the stored manifest of %s is damaged", stored->id);
    if (!envelope ||
        (wanted.len && (wanted.len != sizeof hash || memcmp(wanted.data, &hash, sizeof hash) != 0)))
        return (*err = damaged).code;
    if (envelope->format > ENVELOPE_FORMAT)
        return error_set(err, -EPROTO, "%s was stored by a newer Berth", stored->id);
    if (envelope->sealed.len < ENCRYPTED_EXTRA || !id_valid(envelope->key_id, "dek_"))
        return (*err = damaged).code;

    struct secret_key key;
    struct id key_id = id_from(envelope->key_id);
    if (snapshot_key(organization_id, &key_id, stored->id, &key, err) < 0)
        return err->code;
    size_t size = envelope->sealed.len - ENCRYPTED_EXTRA;
    AUTO_PB Berth__Manifest *content =
        box_decrypt(&key, TEXT_BYTES("manifest"), envelope->sealed.data, size)
            ? pb_unpack(&berth__manifest__descriptor, envelope->sealed.data + ENCRYPTED_HEAD, size)
            : NULL;
    explicit_bzero(&key, sizeof key);
    if (!well_formed(content, stored->id))
        return (*err = damaged).code;
    *out = (struct manifest){TAKE(content), hash, object.size};
    return 0;
}

int manifest_write(const char *organization_id, const Berth__Manifest *content, struct manifest *out,
                   struct error *err) {
    const Berth__Pack *own = content->packs[0];
    struct secret_key key;
    struct id key_id = id_from(own->key_id);
    if (snapshot_key(organization_id, &key_id, own->id, &key, err) < 0)
        return err->code;
    size_t size = protobuf_c_message_get_packed_size(&content->base);
    AUTO_FREE uint8_t *box = xcalloc(size + ENCRYPTED_EXTRA, 1);
    (void)protobuf_c_message_pack(&content->base, box + ENCRYPTED_HEAD);
    box_encrypt(&key, TEXT_BYTES("manifest"), box, size);
    explicit_bzero(&key, sizeof key);

    Berth__Envelope envelope = BERTH__ENVELOPE__INIT;
    envelope.format = ENVELOPE_FORMAT;
    envelope.key_id = own->key_id;
    envelope.sealed = pb_bytes(box, size + ENCRYPTED_EXTRA);
    AUTO_BYTES struct bytes object = pb_pack(&envelope.base);
    out->hash = sha256(object.data, object.size);
    out->size = object.size;
    return store->put(MANIFEST_KEY(own->id), object.data, object.size, err);
}
