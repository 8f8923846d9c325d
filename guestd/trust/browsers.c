#include "browsers.h"

#include <nettle/base64.h>
#include <sys/fsuid.h>

#include "../furnish.h"
#include "../pkcs11/certificate.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "store.h"

#define POLICY TRUST_DIRECTORY "/chromium.json"

enum {
    FIRST_PERSON_UID = 1000
};

EMBED(MODULE, ROOTS_MODULE);
static_assert(sizeof((struct module_certificate *)0)->der >= ROOT_DER_MAX, "any root fits the module");

static struct module_part part_of(const struct root *root, struct span span) {
    return (struct module_part){span.data - root->der.data, span.size};
}

static void publish_module(const struct root *root) {
    struct module_certificate filled = {MODULE_MARKER, part_of(root, span_of(root->der)),
                                        part_of(root, root->subject), part_of(root, root->issuer),
                                        part_of(root, root->serial)};
    memcpy(filled.sha1, root->sha1, sizeof filled.sha1);
    memcpy(filled.der, root->der.data, root->der.size);
    size_t size = EMBEDDED_SIZE(MODULE);
    AUTO_FREE void *module = xmemdup(MODULE, size);
    memcpy(checked(memmem(module, size, filled.marker, sizeof filled.marker)), &filled, sizeof filled);
    (void)file_replace(NSS_MODULE, module, size, 0644, false, &(struct error){0});
}

void browsers_publish(const struct root *root) {
    AUTO_FREE char *encoded = xcalloc(BASE64_ENCODE_RAW_LENGTH(root->der.size) + 1, 1);
    base64_encode_raw(encoded, root->der.size, root->der.data);
    AUTO_FREE char *policy = xasprintf("{\"CACertificates\": [\"%s\"]}\n", encoded);
    furnish_file(POLICY, policy, 0644);
    publish_module(root);
}

/* Newer versions use the second only where the first does not exist. */
static const char *nss_directory(int home) {
    static const char OLD[] = ".pki/nssdb", NEW[] = ".local/share/pki/nssdb";
    if (faccessat(home, OLD, F_OK, 0) < 0 && faccessat(home, NEW, F_OK, 0) == 0)
        return NEW;
    (void)mkdirat(home, ".pki", 0700);
    (void)mkdirat(home, OLD, 0700);
    return OLD;
}

/* With the rights of the home's owner, whose links might lead anywhere. */
static void set_up_home(const char *path, uid_t owner, const struct root *root) {
    struct stat status;
    AUTO_CLOSE int home = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (home < 0 || fstat(home, &status) < 0 || status.st_uid != owner)
        return;
    (void)setfsgid(status.st_gid);
    (void)setfsuid(owner);
    AUTO_CLOSE int directory = openat(home, nss_directory(home), O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int made = openat(directory, "pkcs11.txt", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool exists = made < 0 && errno == EEXIST && fstat(directory, &status) == 0 && status.st_uid == owner;
    if (made >= 0)
        (void)write_all(made, NSS_MODULE_ENTRY, strlen(NSS_MODULE_ENTRY));
    (void)setfsuid(0);
    (void)setfsgid(0);
    if (exists)
        store_update(directory, "pkcs11.txt", nss_modules_with_root, root);
}

void browsers_set_up_nss(const struct root *root) {
    set_up_home("/root", 0, root);
    set_up_home("/etc/skel", 0, root);
    AUTO_BYTES struct bytes table = {0};
    (void)file_read("/etc/passwd", 4 * MIB, &table, &(struct error){0});
    for (char *rest = (char *)table.data, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[6];
        for (size_t i = 0; i < COUNT(fields); i++)
            fields[i] = strsep(&line, ":") ?: "";
        int64_t uid;
        /* A server's home is its data directory, which some want to find empty. */
        if (text_to_int(fields[2], 1, INT32_MAX, &uid) &&
            (uid >= FIRST_PERSON_UID || skip_prefix(fields[5], "/home/")))
            set_up_home(fields[5], uid, root);
    }
}

void browsers_set_up_policies(void) {
    static const char *const BROWSERS[] = {"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"};
    for (size_t i = 0; i < COUNT(BROWSERS); i++)
        furnish_link(PATH("%s/policies/managed/berth.json", BROWSERS[i]), POLICY);
}
