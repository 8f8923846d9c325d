#include "system.h"

#include <libgen.h>

#include "../furnish.h"
#include "base/fs.h"
#include "base/text.h"
#include "store.h"
#include "trust.h"

/* Where update-ca-trust and its kin look: on Fedora and its relatives, on SUSE, and on Arch. */
static const char *const ANCHORS[] = {"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors",
                                      "/etc/ca-certificates/trust-source/anchors"};
/* Fedora's new and old, SUSE's, and that of Alpine and Arch. */
static const char *const BUNDLES[] = {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                                      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                      "/etc/ssl/cert.pem"};

void system_recall_previous(struct root *root) {
    static const char SUBJECT[] = "Berth gateway root";
    AUTO_BYTES struct bytes content = {0};
    if (file_read(TRUSTED_ROOT, 64 * KIB, &content, &(struct error){0}) < 0)
        return;
    AUTO(root_free_at) struct root *previous = root_parse((char *)content.data);
    if (previous && !streq(previous->pem, root->pem) &&
        memmem(previous->subject.data, previous->subject.size, SUBJECT, strlen(SUBJECT)))
        root->previous_pem = TAKE(previous->pem);
}

static bool update_bundle(const char *path, const struct root *root) {
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return false;
    AUTO_FREE char *name = xstrdup(path_last(real));
    AUTO_CLOSE int directory = open(dirname(real), O_PATH | O_DIRECTORY | O_CLOEXEC);
    store_update(directory, name, pem_bundle_with_root, root);
    return true;
}

static bool is_only_the_root(const char *path, const struct root *root) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (size_t)status.st_size == strlen(root->pem);
}

/* The variables name Debian's bundle, which must therefore have the public roots wherever a guest has any. */
static void install_bundles(const struct root *root) {
    const char *own = NULL;
    for (size_t i = 0; i < COUNT(BUNDLES); i++)
        if (update_bundle(BUNDLES[i], root) && !own && !is_only_the_root(BUNDLES[i], root))
            own = BUNDLES[i];
    bool exists = update_bundle(TRUSTED_BUNDLE, root);
    struct stat of_own, of_debian;
    if (exists && (!own || !is_only_the_root(TRUSTED_BUNDLE, root) || stat(own, &of_own) < 0 ||
                   stat(TRUSTED_BUNDLE, &of_debian) < 0 || of_own.st_ino == of_debian.st_ino))
        return;
    if (own)
        furnish_link(TRUSTED_BUNDLE, own);
    else
        furnish_file(TRUSTED_BUNDLE, root->pem, 0644);
}

static void install_sudo_rule(void) {
    if (access("/etc/sudoers", F_OK) < 0)
        return;
    AUTO_BYTES struct bytes rule = {0};
    bytes_append(&rule, SPAN("# Written by Berth, so that programs trust its gateway under sudo too.\n"));
    for (const struct trust_variable *variable = TRUST_VARIABLES; variable->name; variable++) {
        AUTO_FREE char *line = xasprintf("Defaults env_keep += %s\n", variable->name);
        bytes_append(&rule, (struct span){(uint8_t *)line, strlen(line)});
    }
    rule.data[rule.size] = '\0';
    furnish_file("/etc/sudoers.d/berth", (char *)rule.data, 0440);
}

void system_install(const struct root *root) {
    furnish_file(TRUSTED_ROOT, root->pem, 0644);
    for (size_t i = 0; i < COUNT(ANCHORS); i++)
        if (access(ANCHORS[i], F_OK) == 0)
            furnish_file(PATH("%s/berth.crt", ANCHORS[i]), root->pem, 0644);
    install_bundles(root);
    install_sudo_rule();
}
