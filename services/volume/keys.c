#include "keys.h"

#include <pthread.h>

#include "base/clock.h"
#include "bus/bus.h"
#include "credential.pb-c.h"
#include "model/wire_error.h"
#include "settings/settings.h"
#include "store.h"
#include "subjects.h"

enum {
    LEASES_MAX = 64,
    ANSWER_MS = 2000,
    PATIENCE_MS = 20000,
    RETRY_US = 100000
};

struct lease {
    struct id organization_id, key_id;
    /* It was asked for as the current key. */
    bool is_current;
    struct secret_key key;
    int64_t until;
};

static struct {
    pthread_mutex_t lock;
    struct lease leases[LEASES_MAX];
    size_t next;
    struct seal_key own;
    struct watch timer;
} self = {PTHREAD_MUTEX_INITIALIZER};

static void wipe_expired(void *ctx) {
    pthread_mutex_lock(&self.lock);
    for (size_t i = 0; i < LEASES_MAX; i++)
        if (self.leases[i].until <= clock_monotonic_ms())
            explicit_bzero(&self.leases[i], sizeof self.leases[i]);
    pthread_mutex_unlock(&self.lock);
}

void keys_start(void) {
    uint8_t secret[SEAL_KEY_SIZE];
    random_fill(secret, sizeof secret);
    self.own = seal_key_from(secret);
    watch_every(&self.timer, 10 * SECOND_MS, wipe_expired, NULL);
}

static bool recall(struct lease *wanted) {
    bool found = false;
    pthread_mutex_lock(&self.lock);
    for (const struct lease *lease = self.leases; !found && lease < self.leases + LEASES_MAX; lease++) {
        found = lease->until > clock_monotonic_ms() &&
                streq(lease->organization_id.text, wanted->organization_id.text) &&
                (wanted->is_current ? lease->is_current : streq(lease->key_id.text, wanted->key_id.text));
        if (found)
            *wanted = *lease;
    }
    pthread_mutex_unlock(&self.lock);
    return found;
}

static int ask_once(struct lease *lease, struct error *err) {
    Berth__Unwrap request = BERTH__UNWRAP__INIT;
    request.organization_id = lease->organization_id.text;
    request.key_id = lease->key_id.text;
    request.public_key = pb_bytes(self.own.public_key, SEAL_KEY_SIZE);
    AUTO_PB Berth__Unwrapped *reply = NULL;
    AUTO(bytes_wipe) struct bytes plain = {0};
    int64_t asked_at = clock_monotonic_ms();
    if (bus_request_now(SUBJECT(SUBJECT_UNWRAP, setting_text("node.id")), &request.base, ANSWER_MS,
                        &berth__unwrapped__descriptor, &reply, err) < 0)
        return err->code;
    if (reply->error)
        return error_from_wire(err, reply->error);
    if (unseal(&self.own, reply->key_id, reply->sealed_key.data, reply->sealed_key.len, &plain, err) < 0 ||
        plain.size != sizeof lease->key)
        return error_set(err, -EBADMSG, "the answer holds no key");
    memcpy(&lease->key, plain.data, plain.size);
    lease->key_id = id_from(reply->key_id);
    lease->until = asked_at + MIN(reply->lease_ms, MINUTE_MS);
    pthread_mutex_lock(&self.lock);
    self.leases[self.next++ % LEASES_MAX] = *lease;
    pthread_mutex_unlock(&self.lock);
    return 0;
}

int snapshot_key(const char *organization_id, struct id *key_id, const char *snapshot_id,
                 struct secret_key *out, struct error *err) {
    struct lease lease = {id_from(organization_id), *key_id, !*key_id->text};
    int64_t deadline = clock_monotonic_ms() + PATIENCE_MS;
    while (!recall(&lease) && ask_once(&lease, err) < 0) {
        if (err->code != -EAGAIN || clock_monotonic_ms() > deadline || store_check_wanted(err) < 0)
            return error_wrap(err, "berth-credential");
        (void)usleep(RETRY_US);
    }
    *key_id = lease.key_id;
    struct sha256 derived = hmac_sha256(&lease.key, sizeof lease.key, snapshot_id, strlen(snapshot_id));
    memcpy(out, &derived, sizeof *out);
    explicit_bzero(&derived, sizeof derived);
    explicit_bzero(&lease, sizeof lease);
    return 0;
}
