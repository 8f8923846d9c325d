#include "leases.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/pb.h"
#include "base/text.h"
#include "channel/message.h"
#include "crypto/crypto.h"
#include "http/url.h"
#include "json/json.h"

enum {
    LEASES_MAX = 32,
    /* A refusal is repeated for this long, without asking again. */
    REFUSAL_MS = 1000,
    /* A share of a rate limit that is used up sooner is asked for twice as large. */
    QUICK_MS = 1000,
    WANTED_MAX = 1 << 20
};

struct lease {
    Berth__Binding *binding;
    char *host;
    struct ask *ask;
    /* Until the timer fires there is one of these two. */
    struct secret *secret;
    struct error refusal;
    int64_t granted_at, until, left;
    uint32_t wanted;
    struct watch timer;
};

static struct {
    Berth__Bindings *bindings;
    /* Requests wait, since a change has been announced or nothing is known. */
    bool trusted;
    int64_t until;
    struct error failure;
    /* While a request has a secret, the bindings are asked for again, in case word of a change was lost. */
    size_t secret_count;
    struct watch timer;
    struct ask *ask;
    struct lease *leases[LEASES_MAX];
    size_t next;
    struct seal_key key;
    bool has_key;
} self;

/* ---- Secrets ---- */

static void wipe_text(char **text) {
    if (*text)
        bytes_wipe(&TEXT_BYTES(*text));
}
#define AUTO_SECRET_TEXT AUTO(wipe_text) char

void secret_unref(struct secret *secret) {
    if (!secret || --secret->references > 0)
        return;
    self.secret_count--;
    wipe_text(&secret->for_header);
    wipe_text(&secret->for_url);
    wipe_text(&secret->for_json);
    while (secret->form_count)
        bytes_wipe(&secret->forms[--secret->form_count]);
    free(secret->credential_id);
    free(secret);
}

/* Without its quotes. */
static char *json_encode(const char *text) {
    AUTO_JSON json_t *string = json_text(text);
    AUTO_SECRET_TEXT *quoted = checked(json_dumps(string, JSON_ENCODE_ANY));
    return xmemdup(quoted + 1, strlen(quoted) - 2);
}

/* Takes the text over. */
static void add_form(struct secret *secret, char *text) {
    for (size_t i = 0; i < secret->form_count; i++) {
        if (streq((char *)secret->forms[i].data, text)) {
            wipe_text(&text);
            return;
        }
    }
    secret->forms[secret->form_count++] = TEXT_BYTES(text);
}

static struct secret *secret_new(const Berth__Binding *binding, const char *value) {
    const Berth__Injection *inject = binding->usage->inject;
    const char *format = *inject->format ? inject->format : VALUE_MARK, *mark = strstr(format, VALUE_MARK);
    AUTO_SECRET_TEXT *text =
        xasprintf("%.*s%s%s", (int)(mark - format), format, value, mark + strlen(VALUE_MARK));
    struct secret *secret = NEW(struct secret);
    *secret =
        (struct secret){1, xstrdup(binding->id), .for_url = url_encode(text), .for_json = json_encode(text)};
    self.secret_count++;
    /* The longer ones first, since one may hold the value itself. */
    if (inject->place_case == PLACE(BASIC_USER)) {
        AUTO_SECRET_TEXT *pair = xasprintf("%s:%s", inject->basic_user, text);
        char *encoded = base64_encode(pair, strlen(pair));
        secret->for_header = xasprintf("Basic %s", encoded);
        add_form(secret, encoded);
    }
    secret->for_header = secret->for_header ?: TAKE(text);
    add_form(secret, url_encode(value));
    add_form(secret, json_encode(value));
    add_form(secret, xstrdup(value));
    return secret;
}

/* ---- Bindings ---- */

static void ask_bindings(void);

static void on_bindings_old(void *unused) {
    if (self.secret_count && !self.ask)
        ask_bindings();
}

static void on_bindings(void *unused, const Berth__Gateway__Answer *answer, int *fd,
                        const struct error *err) {
    if (err)
        self.failure = *err;
    else
        pb_free(TAKE_AS(self.bindings, checked(pb_unpack(&berth__bindings__descriptor, answer->reply.data,
                                                         answer->reply.len))));
    self.trusted |= !err;
    self.until = clock_monotonic_ms() + (err ? REFUSAL_MS : self.bindings->lease_ms);
    watch_after(&self.timer, self.until - clock_monotonic_ms(), on_bindings_old, NULL);
    connections_review();
    connections_pump();
}

static void ask_bindings(void) {
    ask_send(&self.ask, GATEWAY_ASK(BINDINGS, bindings, PB_EMPTY), on_bindings, NULL);
}

int leases_bindings(const Berth__Bindings **out, struct error *err) {
    if (!self.ask && clock_monotonic_ms() >= self.until)
        ask_bindings();
    *out = self.bindings;
    if (self.trusted && self.bindings)
        return 1;
    return self.ask
               ? 0
               : error_set(err, -EAGAIN, "the sandbox's credentials are not known: %s", self.failure.message);
}

bool leases_binds(const char *credential_id) {
    for (size_t i = 0; i < self.bindings->n_bindings; i++)
        if (streq(self.bindings->bindings[i]->id, credential_id))
            return true;
    return false;
}

/* ---- Leases ---- */

static void end_term(void *arg) {
    struct lease *lease = arg;
    watch_stop(&lease->timer);
    secret_unref(TAKE(lease->secret));
    lease->refusal.code = 0;
}

static void lease_free(struct lease *lease) {
    if (!lease)
        return;
    end_term(lease);
    ask_cancel(&lease->ask);
    pb_free(lease->binding);
    free(lease->host);
    free(lease);
}

void leases_forget(void *unused) {
    for (size_t i = 0; i < LEASES_MAX; i++)
        lease_free(TAKE(self.leases[i]));
    /* An answer that is on its way may be from before the change. */
    bool wanted = self.ask || self.bindings;
    ask_cancel(&self.ask);
    self.trusted = false;
    self.until = 0;
    if (wanted)
        ask_bindings();
}

static void on_lease(void *arg, const Berth__Gateway__Answer *answer, int *fd, const struct error *err) {
    struct lease *lease = arg;
    AUTO_PB Berth__Lease *reply =
        err ? NULL : checked(pb_unpack(&berth__lease__descriptor, answer->reply.data, answer->reply.len));
    AUTO(bytes_wipe) struct bytes value = {0};
    int64_t term_ms = REFUSAL_MS;
    if (err) {
        lease->refusal = *err;
    } else if (unseal(&self.key, lease->binding->id, reply->sealed_value.data, reply->sealed_value.len,
                      &value, &lease->refusal) == 0) {
        AUTO_SECRET_TEXT *text = xmemdup(value.data, value.size);
        lease->secret = secret_new(lease->binding, text);
        lease->left = reply->requests ?: INT64_MAX;
        term_ms = reply->lease_ms;
    }
    lease->granted_at = clock_monotonic_ms();
    lease->until = lease->granted_at + term_ms;
    watch_after(&lease->timer, term_ms, end_term, lease);
    connections_pump();
}

static struct lease *find(const Berth__Binding *binding, const struct host *host) {
    for (size_t i = 0; i < LEASES_MAX; i++)
        if (self.leases[i] && streq(self.leases[i]->binding->id, binding->id) &&
            streq(self.leases[i]->host, host->text))
            return self.leases[i];
    return NULL;
}

/* In the place of the oldest that nobody waits for. NULL if there is none. */
static struct lease *add(const Berth__Binding *binding, const struct host *host) {
    for (size_t tried = 0; tried < LEASES_MAX; tried++) {
        struct lease **slot = &self.leases[self.next++ % LEASES_MAX];
        if (*slot && (*slot)->ask)
            continue;
        lease_free(TAKE_AS(*slot, NEW(struct lease)));
        **slot = (struct lease){pb_copy(&binding->base), xstrdup(host->text)};
        return *slot;
    }
    return NULL;
}

static void ask_lease(struct lease *lease, int64_t now) {
    if (!TAKE_AS(self.has_key, true)) {
        random_fill(self.key.private_key, SEAL_KEY_SIZE);
        self.key = seal_key_from(self.key.private_key);
    }
    lease->wanted =
        lease->left == 0 && now - lease->granted_at < QUICK_MS ? MIN(2 * lease->wanted, WANTED_MAX) : 1;
    end_term(lease);
    Berth__LeaseRequest request = BERTH__LEASE_REQUEST__INIT;
    request.credential_id = lease->binding->id;
    request.host = lease->host;
    request.wanted = lease->wanted;
    request.public_key = pb_bytes(self.key.public_key, SEAL_KEY_SIZE);
    ask_send(&lease->ask, GATEWAY_ASK(LEASE, lease, &request), on_lease, lease);
}

int lease_ready(const Berth__Binding *binding, const struct host *host, struct error *err) {
    struct lease *lease = find(binding, host) ?: add(binding, host);
    int64_t now = clock_monotonic_ms();
    if (!lease || lease->ask)
        return 0;
    if (now <= lease->until && lease->secret && lease->left > 0)
        return 1;
    if (now <= lease->until && lease->refusal.code < 0)
        return (*err = lease->refusal).code;
    pb_free(TAKE_AS(lease->binding, pb_copy(&binding->base)));
    ask_lease(lease, now);
    return 0;
}

struct secret *lease_take(const Berth__Binding *binding, const struct host *host) {
    struct lease *lease = checked(find(binding, host));
    lease->left--;
    lease->secret->references++;
    return lease->secret;
}
