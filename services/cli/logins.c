#include "logins.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fs.h"
#include "commands.h"
#include "crypto/crypto.h"
#include "http/url.h"
#include "model/image_name.h"
#include "model/wire_error.h"

/* What `docker login` files Docker Hub under. */
#define HUB_KEY "https://index.docker.io/v1/"
/* A helper's user name for an identity token. */
#define TOKEN_USER "<token>"

enum {
    /* A helper may ask its user to unlock a key chain. */
    HELPER_MS = 120000,
    HELPER_LOOK_US = 2000
};

static json_t *registry_entry(json_t *registries, const char *host) {
    size_t index;
    json_t *entry;
    json_array_foreach (registries, index, entry)
        if (streq(json_member_text(entry, "host"), host))
            return entry;
    (void)json_array_append_new(registries, entry = json_pack("{so}", "host", json_text(host)));
    return entry;
}

static int await_helper(pid_t pid) {
    int status = -1;
    for (int64_t deadline = clock_monotonic_ms() + HELPER_MS; waitpid(pid, &status, WNOHANG) == 0;) {
        if (clock_monotonic_ms() > deadline)
            (void)kill(pid, SIGKILL);
        (void)usleep(HELPER_LOOK_US);
    }
    return status;
}

/* NULL if it has none. As with Docker, a helper that fails leaves the pull to go without a login. */
static json_t *ask_helper(const char *name, const char *key) {
    AUTO_FREE char *program = xasprintf("docker-credential-%s", name);
    AUTO_CLOSE int input = memfd_create("input", MFD_CLOEXEC);
    AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
    AUTO(bytes_wipe) struct bytes text = {0};
    posix_spawn_file_actions_t actions;
    pid_t pid;
    (void)write_at(input, key, strlen(key), 0);
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    (void)posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    int r = strchr(name, '/')
                ? EINVAL
                : posix_spawnp(&pid, program, &actions, NULL, (char *[]){program, "get", NULL}, environ);
    (void)posix_spawn_file_actions_destroy(&actions);
    if (r != 0) {
        cli_note("cannot run %s, so %s gets no login: %s", program, key, strerror(r));
        return NULL;
    }
    int status = await_helper(pid);
    (void)file_read(PATH("/proc/self/fd/%d", output), MIB, &text, &(struct error){0});
    const char *said = text.data ? text_trim((char *)text.data) : "";
    if (status != 0 && !strstr(said, "credentials not found"))
        cli_note("%s failed, so %s gets no login: %.200s", program, key, said);
    AUTO_JSON json_t *answer = status == 0 ? json_loads(said, 0, NULL) : NULL;
    const char *user = json_member_text(answer, "Username"), *secret = json_member_text(answer, "Secret");
    return !*secret                  ? NULL
           : streq(user, TOKEN_USER) ? json_pack("{ss}", "identity_token", secret)
                                     : json_pack("{ss ss}", "username", user, "password", secret);
}

/* Of an entry under "auths"; NULL if it holds none. */
static json_t *stored_login(const json_t *entry) {
    const char *encoded = json_member_text(entry, "auth");
    AUTO(bytes_wipe) struct bytes pair = {0};
    const uint8_t *colon = base64_decode(encoded, strlen(encoded), &pair) && pair.size
                               ? memchr(pair.data, ':', pair.size)
                               : NULL;
    if (*json_member_text(entry, "identitytoken"))
        return json_pack("{ss}", "identity_token", json_member_text(entry, "identitytoken"));
    if (colon)
        return json_pack("{so so}", "username", json_lossy(pair.data, colon - pair.data), "password",
                         json_lossy(colon + 1, pair.data + pair.size - colon - 1));
    if (*json_member_text(entry, "password"))
        return json_pack("{ss ss}", "username", json_member_text(entry, "username"), "password",
                         json_member_text(entry, "password"));
    return NULL;
}

/* The member whose key is one of that registry's names. */
static const json_t *member_for(json_t *object, const char *registry, const char **key) {
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        AUTO_FREE char *host = image_registry(name);
        if (streq(host, registry)) {
            *key = name;
            return value;
        }
    }
    return NULL;
}

/* In Docker's order: the registry's own helper, the general one, and the file itself. */
static void add_login(const json_t *config, const char *registry, json_t *registries) {
    const char *key = registry;
    const json_t *entry = member_for(json_object_get(config, "auths"), registry, &key);
    const char *helper = json_string_value(member_for(json_object_get(config, "credHelpers"), registry, &key))
                             ?: json_member_text(config, "credsStore");
    json_t *login = *helper ? ask_helper(helper, streq(registry, DOCKER_HUB) ? HUB_KEY : key) : NULL;
    if ((login = login ?: stored_login(entry)))
        (void)json_object_update_new(registry_entry(registries, registry), login);
}

/* *out stays NULL if the user has no config. */
static int read_config(const char *given, json_t **out, struct error *err) {
    const char *directory = getenv("DOCKER_CONFIG");
    struct path path = given                     ? path_of("%s", given)
                       : directory && *directory ? path_of("%s/config.json", directory)
                                                 : path_of("%s/.docker/config.json", getenv("HOME") ?: "");
    AUTO(bytes_wipe) struct bytes text = {0};
    if (!given && access(path.text, R_OK) < 0)
        return 0;
    if (read_given_file(path.text, MIB, &text, err) < 0)
        return err->code;
    /* The parser's own message would quote the file. */
    if (json_read_object(text, out, err) < 0)
        return error_set(err, -EINVAL, "%s is not a JSON object, as `docker login` writes it", path.text);
    if (given && !json_object_size(json_object_get(*out, "auths")) &&
        !json_object_size(json_object_get(*out, "credHelpers")) && !*json_member_text(*out, "credsStore"))
        return error_set(err, -EINVAL, "%s is not JSON with logins under \"auths\"", path.text);
    return 0;
}

static int get_default_registry(char **out, struct error *err) {
    AUTO_JSON json_t *page = NULL;
    if (api("GET", "/v1/images?limit=1", NULL, &page, err) < 0)
        return err->code;
    *out = image_registry(json_member_text(page, "default_registry"));
    return 0;
}

/* Adds the config's registries that `text` mentions; or with NULL, all. */
static void add_mentioned(const json_t *config, const char *text, json_t *hosts) {
    static const char *const MEMBERS[] = {"auths", "credHelpers"};
    for (size_t i = 0; i < COUNT(MEMBERS); i++) {
        const char *key;
        json_t *value;
        json_object_foreach (json_object_get(config, MEMBERS[i]), key, value) {
            AUTO_FREE char *host = image_registry(key);
            if (*host && (!text || strcasestr(text, host)))
                (void)json_object_set_new(hosts, host, json_true());
        }
    }
}

/* With `is_name`, `text` is the name of the one image. Without `text`, no login is needed. */
static int set_options(json_t *body, const struct arguments *arguments, const char *text, bool is_name,
                       struct error *err) {
    const struct strings *plain = option_values(arguments, "plain-http");
    const char *file = option(arguments, "auth-file");
    AUTO_JSON json_t *registries = json_array();
    AUTO_JSON json_t *config = NULL;
    AUTO_JSON json_t *hosts = json_object();
    AUTO_FREE char *default_registry = NULL;
    struct image_name image;
    if (set_texts(body, "pull", arguments, err) < 0 ||
        ((text || file) && read_config(file, &config, err) < 0) ||
        (config && text && get_default_registry(&default_registry, err) < 0))
        return err->code;
    if (default_registry && is_name &&
        image_name_parse(text, default_registry, &image, &(struct error){0}) == 0)
        (void)json_object_set_new(hosts, image.registry, json_true());
    else if (default_registry && *default_registry && !is_name)
        (void)json_object_set_new(hosts, default_registry, json_true());
    if (text && (file || !is_name))
        add_mentioned(config, file ? NULL : text, hosts);

    const char *host;
    json_t *unused;
    json_object_foreach (hosts, host, unused)
        add_login(config, host, registries);
    for (size_t i = 0; i < plain->count; i++) {
        AUTO_FREE char *name = image_registry(plain->items[i]);
        (void)json_object_set_new(registry_entry(registries, name), "plain_http", json_true());
    }
    if (json_array_size(registries))
        (void)json_object_set(body, "registries", registries);
    return 0;
}

int set_pull_options(json_t *body, const struct arguments *arguments, const char *text, struct error *err) {
    return set_options(body, arguments, text, false, err);
}

int set_pull_options_for(json_t *body, const struct arguments *arguments, const char *name, bool always,
                         struct error *err) {
    const char *policy = option(arguments, "pull") ?: always ? "always" : "missing";
    AUTO_FREE char *encoded = url_encode(name ?: "");
    AUTO_JSON json_t *template = NULL;
    int r = name ? api("GET", PATH("/v1/templates/%s", encoded), NULL, &template, err) : 0;
    if (r < 0 && r != ERR_NOT_FOUND)
        return r;
    bool fetches = r < 0 ? !streq(policy, "never")
                         : *json_member_text(template, "image") &&
                               (streq(policy, "always") || (always && option(arguments, "disk")));
    return set_options(body, arguments, fetches ? name : NULL, true, err);
}
