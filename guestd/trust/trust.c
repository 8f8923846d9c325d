#include "trust.h"

#include <cpuid.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/xattr.h>

#include "base/fs.h"
#include "base/log.h"
#include "browsers.h"
#include "finder.h"
#include "store.h"
#include "system.h"

/* Its value is the SHA-1 of the root that every store has. A release that knows more places needs a new name.
 */
#define SEARCHED "trusted.berth.searched"

enum {
    /* Events are taken in batches. No program gets from its start to reading a store this soon. */
    GATHER_MS = 5,
    /* Under emulation programs start far more slowly, and each batch costs far more. */
    EMULATED_GATHER_MS = 80
};

const struct trust_variable TRUST_VARIABLES[] = {
    {"SSL_CERT_FILE", TRUSTED_BUNDLE},     {"REQUESTS_CA_BUNDLE", TRUSTED_BUNDLE},
    {"CURL_CA_BUNDLE", TRUSTED_BUNDLE},    {"PIP_CERT", TRUSTED_BUNDLE},
    {"GIT_SSL_CAINFO", TRUSTED_BUNDLE},    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", TRUSTED_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", TRUSTED_ROOT}, {0},
};

/* What the thread is asked for. Each request has a number, and rings the bell. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct root *next_root;
static uint64_t asked, done;
static int bell = -1;

static pthread_rwlock_t pauses = PTHREAD_RWLOCK_INITIALIZER;

/* The thread's. */
static struct root *root;

static void on_found(enum place place, int directory, const char *name) {
    switch (place) {
    case PLACE_PEM_BUNDLE:
        store_update(directory, name, pem_bundle_with_root, root);
        break;
    case PLACE_JAVA_STORE:
        store_update(directory, name, java_store_with_root, root);
        break;
    case PLACE_NSS_MODULES:
        store_update(directory, name, nss_modules_with_root, root);
        break;
    case PLACE_SYSTEM:
        system_install(root);
        break;
    case PLACE_NSS:
        browsers_set_up_nss(root);
        break;
    case PLACE_CHROMIUM:
        browsers_set_up_policies();
        break;
    case PLACE_NONE:
        break;
    }
}

static void search(void) {
    (void)removexattr("/", SEARCHED);
    finder_search(on_found);
    (void)setxattr("/", SEARCHED, root->sha1, sizeof root->sha1, 0);
}

static void take_root(struct root *given) {
    if (root)
        root_free(root);
    root = given;
    system_recall_previous(root);
    system_install(root);
    browsers_publish(root);
    uint8_t searched[sizeof root->sha1];
    if (getxattr("/", SEARCHED, searched, sizeof searched) != sizeof searched ||
        memcmp(searched, root->sha1, sizeof searched) != 0)
        search();
}

static bool is_emulated(void) {
    enum {
        HYPERVISOR_LEAF = 0x40000000
    };
    unsigned unused, name[3];
    __cpuid(HYPERVISOR_LEAF, unused, name[0], name[1], name[2]);
    return memcmp(name, "TCGTCGTCGTCG", sizeof name) == 0;
}

static void *run(void *unused) {
    sigset_t all;
    sigfillset(&all);
    (void)pthread_sigmask(SIG_BLOCK, &all, NULL);
    int watch = finder_watch(), gather_ms = is_emulated() ? EMULATED_GATHER_MS : GATHER_MS;
    if (watch < 0)
        log_warning("cannot watch the disk for new stores of certificates: %s", strerror(errno));
    for (;;) {
        struct pollfd sources[] = {{bell, POLLIN}, {watch, POLLIN}};
        (void)poll(sources, COUNT(sources), -1);
        (void)poll(sources, 1, gather_ms);
        (void)eventfd_read(bell, &(eventfd_t){0});

        pthread_rwlock_wrlock(&pauses);
        pthread_mutex_lock(&lock);
        uint64_t request = asked;
        struct root *given = TAKE(next_root);
        pthread_mutex_unlock(&lock);
        if (given)
            take_root(given);
        if (!finder_take_events(watch, on_found))
            search();
        pthread_rwlock_unlock(&pauses);

        pthread_mutex_lock(&lock);
        done = request;
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&progress);
    }
    return NULL;
}

void trust_install(const char *root_pem) {
    struct root *given = root_parse(root_pem);
    if (!given) {
        log_warning("the gateway's root is not a certificate");
        return;
    }
    pthread_mutex_lock(&lock);
    if (next_root)
        root_free(next_root);
    next_root = given;
    pthread_t thread;
    if (bell < 0 && (bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0 &&
        pthread_create(&thread, NULL, run, NULL) != 0)
        close_at(&bell);
    (void)eventfd_write(bell, 1);
    pthread_mutex_unlock(&lock);
}

void trust_settle(int seconds) {
    struct timespec deadline;
    (void)clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&lock);
    uint64_t request = ++asked;
    if (eventfd_write(bell, 1) == 0)
        while (done < request && pthread_cond_clockwait(&progress, &lock, CLOCK_MONOTONIC, &deadline) == 0)
            continue;
    pthread_mutex_unlock(&lock);
}

void trust_pause(void) {
    pthread_rwlock_rdlock(&pauses);
}

void trust_resume(void) {
    pthread_rwlock_unlock(&pauses);
}
