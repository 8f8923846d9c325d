#include "identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <time.h>

#include "base/fs.h"
#include "base/loop.h"
#include "base/pb.h"
#include "base/text.h"
#include "boot.h"
#include "furnish.h"
#include "model/template.h"
#include "network/link.h"
#include "trust/trust.h"

/* As in a container, the guest's name stands for eth0's address. A disk may have the line with Debian's. */
#define OWN_ADDRESS GUEST_ADDRESS_TEXT "\t"
#define DEBIAN_OWN_ADDRESS "127.0.1.1\t"
#define LOCAL_NAMES "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

static Berth__Guest__Configure *current;
static bool hostname_unrecorded;

const Berth__Guest__Configure *identity(void) {
    static const Berth__Guest__Configure NONE = BERTH__GUEST__CONFIGURE__INIT;
    return current ?: &NONE;
}

/* Adding entropy alone would leave clones giving the same numbers until the next periodic reseed. */
static int reseed(ProtobufCBinaryData entropy, struct error *err) {
    static int fd = -1;
    if (fd < 0)
        fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    AUTO_FREE struct rand_pool_info *pool = xcalloc(1, sizeof *pool + entropy.len);
    pool->entropy_count = (int)entropy.len * 8;
    pool->buf_size = (int)entropy.len;
    memcpy(pool->buf, entropy.data, entropy.len);
    if (ioctl(fd, RNDADDENTROPY, pool) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        return error_errno(err, "cannot reseed the kernel");
    return 0;
}

/* In place: a new file or a truncation to nothing would cost ext4 a flush. Failure is the workload's doing.
 */
static void overwrite(const char *path, const char *text) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0644);
    if (fd >= 0 && write_all(fd, text, strlen(text)) == 0 && lseek(fd, 0, SEEK_END) > (off_t)strlen(text))
        (void)!ftruncate(fd, (off_t)strlen(text));
}

/* sudo, and many servers, look the machine's own name up. */
static void record_hostname(const char *name) {
    AUTO_BYTES struct bytes hosts = {0};
    struct error err;
    if (file_read("/etc/hosts", MIB, &hosts, &err) < 0 && err.code != -ENOENT)
        return;
    const char *old = hosts.data ? (const char *)hosts.data : "";
    /* The first line is from the last time, also on a disk that is booted again. */
    if ((skip_prefix(old, OWN_ADDRESS) || skip_prefix(old, DEBIAN_OWN_ADDRESS)) && strchr(old, '\n'))
        old = strchr(old, '\n') + 1;
    AUTO_FREE char *text =
        xasprintf(OWN_ADDRESS "%s\n%s%s", name, strstr(old, "localhost") ? "" : LOCAL_NAMES, old);
    AUTO_FREE char *line = xasprintf("%s\n", name);
    overwrite("/etc/hosts", text);
    overwrite("/etc/hostname", line);
}

/* For a start command, which ran before there was a sandbox. */
static void publish_environment(const Berth__Guest__Configure *configure) {
    AUTO_BUFFER struct evbuffer *text = checked(evbuffer_new());
    (void)evbuffer_add_printf(text, "BERTH_SANDBOX_ID=%s%c", configure->sandbox_id, 0);
    for (size_t i = 0; configure->env && i < configure->env->n_variables; i++)
        (void)evbuffer_add_printf(text, "%s=%s%c", configure->env->variables[i]->key,
                                  configure->env->variables[i]->value, 0);
    (void)file_replace("/run/berth.environ", evbuffer_pullup(text, -1), evbuffer_get_length(text), 0644,
                       false, &(struct error){0});
}

int identity_apply(const Berth__Guest__Configure *configure, struct error *err) {
    struct timespec now = {configure->time / 1000000, configure->time % 1000000 * 1000};
    if (clock_settime(CLOCK_REALTIME, &now) < 0)
        return error_errno(err, "cannot set the clock");
    if (reseed(configure->entropy, err) < 0)
        return err->code;
    if (!streq(configure->hostname, identity()->hostname)) {
        if (sethostname(configure->hostname, strlen(configure->hostname)) < 0)
            return error_errno(err, "cannot set the host name");
        hostname_unrecorded = true;
    }
    if (*configure->root_pem && !streq(configure->root_pem, identity()->root_pem))
        trust_install(configure->root_pem);
    /* As Docker does, for an image that names a working directory and lacks it. */
    if (!current && configure->config && *configure->config->workdir)
        dir_make_parents(PATH("%s/", configure->config->workdir));
    if (configure->bare && !identity()->bare)
        boot_uncover_run();
    if (template_starts(configure->config) && !streq(configure->sandbox_id, identity()->sandbox_id))
        publish_environment(configure);
    pb_free(current);
    current = pb_copy(&configure->base);
    explicit_bzero(current->entropy.data, current->entropy.len);
    return 0;
}

void identity_finish(void) {
    if (TAKE_AS(hostname_unrecorded, false))
        record_hostname(identity()->hostname);
}

const char *identity_user(const char *asked) {
    return *asked || !identity()->config ? asked : identity()->config->user;
}

void identity_restore(void *unused) {
    furnish_layer();
    record_hostname(identity()->hostname);
    if (*identity()->root_pem)
        trust_install(identity()->root_pem);
}
