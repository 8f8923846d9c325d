/*
 * A snapshot's manifest, read and then followed as a wake follows it. It is sealed under the right key, as by
 * a node that has gone wrong, and the store has one true piece for it to refer to.
 */
#include <zstd.h>

#include "base/log.h"
#include "fuzz.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "services/volume/cache.h"
#include "services/volume/fetch.h"
#include "services/volume/keys.h"
#include "services/volume/peers.h"
#include "services/volume/store.h"
#include "services/volume/template.h"
#include "settings/settings.h"
#include "wire.h"

static struct bytes envelope;
static uint8_t pack[PAGE_BYTES];
static size_t pack_size;
static char pool[] = "/dev/shm/berth-fuzz-XXXXXX";

static int get(const char *key, size_t limit, struct bytes *out, struct error *err) {
    *out = (struct bytes){xmemdup(envelope.data, envelope.size), envelope.size};
    return 0;
}

static int put(const char *key, const void *data, size_t size, struct error *err) {
    free(envelope.data);
    envelope = (struct bytes){xmemdup(data, size), size};
    return 0;
}

/* Any range is there, so the reader's buffer must take whatever it asks for. */
static int get_range(const char *key, uint64_t offset, size_t size, void *out, struct error *err) {
    memset(out, 0, size);
    if (offset < pack_size)
        memcpy(out, pack + offset, MIN(size, pack_size - offset));
    return 0;
}

static int get_status(const char *key, struct object_status *out, struct error *err) {
    out->size = pack_size;
    return 0;
}

const struct store *store = &(const struct store){get, get_range, get_status, put};
void store_heed(const atomic_bool *cancelled) {
}
const atomic_bool *store_heeded(void) {
    return NULL;
}
int store_check_wanted(struct error *err) {
    return 0;
}

int snapshot_key(const char *organization_id, struct id *key_id, const char *snapshot_id,
                 struct secret_key *out, struct error *err) {
    *out = (struct secret_key){0};
    return 0;
}

int template_open(const char *digest, struct error *err) {
    return open(PATH("%s/origin", pool), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

/* Every id has this one manifest, so one that can name itself would go round until the stack ends. */
int cache_open(const char *name, const char *file, fill_fn *fill, const void *ctx, struct error *err) {
    AUTO_CLOSE int fd = template_open("", err);
    return fill(ctx, fd, err) ?: TAKE_FD(fd);
}

static void remove_pool(void) {
    (void)tree_remove(pool, &(struct error){0});
}

static void prepare(void) {
    static const char *const FILES[] = {POOL_DISK, POOL_MEMORY, POOL_STATE, POOL_CHANGED};
    static const uint8_t PAGE[PAGE_BYTES] = "a page";
    struct error err;
    assert(mkdtemp(pool) && atexit(remove_pool) == 0 && settings_load("", NULL, &err) == 0);
    assert(settings_set("node.pool_dir", pool, &err) == 0 &&
           settings_set("node.min_free_disk_mib", "0", &err) == 0);
    log_setup("fuzz", "error", false);
    assert(dir_make(POOL_PATH(POOL_IMAGES, "", ""), 0700, &err) == 0);
    assert(dir_make(POOL_PATH(POOL_IMAGES, "image", ""), 0700, &err) == 0);
    for (size_t i = 0; i < COUNT(FILES); i++)
        assert(file_replace(POOL_PATH(POOL_IMAGES, "image", FILES[i]), "", 0, 0600, false, &err) == 0);
    size_t size = ZSTD_compress(pack + ENCRYPTED_HEAD, sizeof pack - ENCRYPTED_EXTRA, PAGE, sizeof PAGE, 1);
    box_encrypt(&(struct secret_key){0}, TEXT_BYTES(SOME_HASH), pack, size);
    pack_size = size + ENCRYPTED_EXTRA;
}

/* One that loads, for the input to add to and change. */
static void add_sound_manifest(struct evbuffer *wire) {
    Berth__Resources resources = resources_with_defaults(NULL);
    Berth__Image image = BERTH__IMAGE__INIT;
    image.template_digest = SOME_DIGEST;
    image.resources = &resources;
    Berth__Pack own = BERTH__PACK__INIT;
    own.id = SOME_SNAPSHOT;
    own.key_id = SOME_KEY;
    own.size = pack_size;
    Berth__Piece piece = BERTH__PIECE__INIT;
    piece.data_mask = pb_bytes("\x01", 1);
    piece.sha256 = pb_bytes(SOME_HASH, strlen(SOME_HASH));
    piece.length = pack_size;
    Berth__StoredFile file = BERTH__STORED_FILE__INIT;
    file.size = 2 * WINDOW_BYTES;
    file.pieces = &(Berth__Piece *){&piece};
    file.n_pieces = 1;
    Berth__Manifest manifest = BERTH__MANIFEST__INIT;
    manifest.image = &image;
    manifest.packs = &(Berth__Pack *){&own};
    manifest.n_packs = 1;
    manifest.disk = manifest.memory = manifest.state = &file;
    AUTO_BYTES struct bytes packed = pb_pack(&manifest.base);
    (void)evbuffer_add(wire, packed.data, packed.size);
}

static int follow(void) {
    struct error err = {0};
    Berth__Stored stored = BERTH__STORED__INIT;
    stored.id = SOME_SNAPSHOT;
    AUTO(peers_done) struct peers peers = {0};
    if (peers_load(&peers, SOME_ORGANIZATION, &(Berth__Stored *){&stored}, 1, &err) == 0)
        (void)peers_find(&peers, &(struct sha256){0});
    Berth__Transfer transfer = BERTH__TRANSFER__INIT;
    transfer.organization_id = SOME_ORGANIZATION;
    transfer.directory = "image";
    transfer.work_case = BERTH__TRANSFER__WORK_FETCH;
    transfer.fetch = &stored;
    AUTO_PB Berth__Image *image = NULL;
    int r = fetch_image(&transfer, &image, &err);
    assert(r < 0 ? *err.message : !!image);
    return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    if (!pack_size)
        prepare();
    bool is_unsealed = input_byte(&input) == 1;
    AUTO_BUFFER struct evbuffer *wire = checked(evbuffer_new());
    if (!is_unsealed)
        add_sound_manifest(wire);
    wire_make(&input, is_unsealed ? &berth__envelope__descriptor : &berth__manifest__descriptor, wire);
    if (is_unsealed) {
        (void)put("", evbuffer_pullup(wire, -1), evbuffer_get_length(wire), NULL);
        assert(follow() < 0);
        return 0;
    }
    AUTO_PB Berth__Manifest *manifest = wire_unpack(wire, &berth__manifest__descriptor);
    if (manifest &&
        manifest_write(SOME_ORGANIZATION, manifest, &(struct manifest){0}, &(struct error){0}) == 0)
        assert(follow() == 0 || size > 1);
    return 0;
}
