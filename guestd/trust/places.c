#include "places.h"

#include <fnmatch.h>

#include "base/text.h"

/*
 * A store is changed only where a program would use it. A copy elsewhere, in a source tree or among files
 * that are to be shipped, is the user's data.
 */
static const struct {
    const char *directory, *name;
    enum place place;
} PLACES[] = {
    {"*-packages/certifi", "cacert.pem", PLACE_PEM_BUNDLE},
    {"*-packages/pip/_vendor/certifi", "cacert.pem", PLACE_PEM_BUNDLE},
    {"*/lib/security", "cacerts", PLACE_JAVA_STORE},
    {"*/lib/security", "jssecacerts", PLACE_JAVA_STORE},
    {"/etc/*", "cacerts", PLACE_JAVA_STORE},
    {"/var/lib/ca-certificates", "java-cacerts", PLACE_JAVA_STORE},
    {"*/.pki/nssdb", "pkcs11.txt", PLACE_NSS_MODULES},
    {"*/.local/share/pki/nssdb", "pkcs11.txt", PLACE_NSS_MODULES},
    {"/etc", "sudoers", PLACE_SYSTEM},
    {"/etc/*", "ca-certificates.crt", PLACE_SYSTEM},
    {"/etc/*", "ca-bundle.crt", PLACE_SYSTEM},
    {"/etc/*", "tls-ca-bundle.pem", PLACE_SYSTEM},
    {"/var/lib/ca-certificates", "ca-bundle.pem", PLACE_SYSTEM},
    {"*", "libnss3.so", PLACE_NSS},
    {"*", "icudtl.dat", PLACE_CHROMIUM},
};

/* Their owners check what they hold against digests: container engines, conda, Nix and Go. */
static const char *const CHECKED[] = {"/var/lib/docker/",     "/overlay2/", "/containerd/",
                                      "/containers/storage/", "/buildkit/", "/pkgs/",
                                      "/nix/store/",          "/pkg/mod/"};

static bool is_checked(const char *path) {
    for (size_t i = 0; i < COUNT(CHECKED); i++)
        if (strstr(path, CHECKED[i]))
            return true;
    return false;
}

bool place_may_be_named(const char *name) {
    for (size_t i = 0; i < COUNT(PLACES); i++)
        if (streq(name, PLACES[i].name))
            return true;
    return false;
}

enum place place_of(const char *path) {
    const char *name = path_last(path);
    AUTO_FREE char *directory = xmemdup(path, MAX(name - path - 1, 0));
    for (size_t i = 0; i < COUNT(PLACES); i++)
        if (streq(name, PLACES[i].name) && fnmatch(PLACES[i].directory, directory, 0) == 0)
            return is_checked(path) ? PLACE_NONE : PLACES[i].place;
    return PLACE_NONE;
}

bool place_may_be_below(const char *parent, const char *name) {
    if (words_have("site-packages dist-packages", path_last(parent)))
        return words_have("certifi pip", name);
    AUTO_FREE char *path = xasprintf("%s/%s/", parent, name);
    return !is_checked(path) &&
           !words_have(".git __pycache__ doc icons include locale man node_modules zoneinfo", name);
}
