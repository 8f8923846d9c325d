#include "builds.h"

#include <pthread.h>
#include <signal.h>

#include "base/fs.h"
#include "build_secrets.h"
#include "client/events.h"
#include "commands.h"
#include "http/url.h"
#include "logins.h"
#include "model/wire_error.h"
#include "transfer.h"

#define BUILD_ROUTE "/v1/templates:build"

enum {
    OPTIONS_HEADER_MAX = 24 * 1024
};

/* ---- Options ---- */

static void set_script(json_t *config, const char *key, const char *script) {
    if (script)
        (void)json_object_set_new(
            config, key, *script ? json_pack("[sso]", "/bin/sh", "-c", json_text(script)) : json_array());
}

static int read_config(const struct arguments *arguments, json_t *config, struct error *err) {
    int64_t port = 0;
    set_script(config, "command", option(arguments, "start"));
    set_script(config, "ready_command", option(arguments, "ready"));
    if (option(arguments, "ready-port") && !text_to_int(option(arguments, "ready-port"), 0, 65535, &port))
        return error_set(err, -EINVAL, "--ready-port takes a port");
    if (option(arguments, "ready-port"))
        (void)json_object_set_new(config, "ready_port", json_integer(port));
    return set_pairs(config, "env", arguments, err)
               ?: set_texts(config, "user workdir ready-timeout", arguments, err);
}

static int read_options(const struct arguments *arguments, json_t *body, struct error *err) {
    const struct strings *credentials = option_values(arguments, "credential");
    json_t *config = json_object(), *policy = NULL;
    (void)json_object_update_new(
        body, json_pack("{so sb so so}", "name", json_text(arguments->words.items[1]), "no_cache",
                        !!option(arguments, "no-cache"), "config", config, "credentials",
                        json_texts(credentials->items, credentials->count)));
    if (set_resources(body, arguments, err) < 0 || read_config(arguments, config, err) < 0 ||
        set_texts(body, "target", arguments, err) < 0 || policy_from_options(arguments, &policy, err) < 0)
        return err->code;
    if (policy)
        (void)json_object_set_new(body, "network_policy", policy);
    return 0;
}

/* ---- Following ---- */

/* Line ends, tabs and colours pass. Any other control could drive the terminal. */
static void print_log(const json_t *text, FILE *to) {
    const char *at = json_string_value(text), *end = at + json_string_length(text);
    for (; at < end; at++) {
        bool is_colour = skip_prefix(at, "\033[") && at[2 + strspn(at + 2, DIGITS ";")] == 'm';
        bool is_control = (uint8_t)*at < ' ' || *at == 0x7f || (*at == '\xc2' && (uint8_t)at[1] < 0xa0);
        if (!is_control || is_colour || (*at && strchr("\t\r\n", *at)))
            (void)fputc(*at, to);
        else
            at += *at == '\xc2';
    }
    (void)fflush(to);
}

struct follower {
    FILE *to;
    json_t *ended;
};

static int on_event(void *arg, const json_t *event, struct error *err) {
    struct follower *follower = arg;
    if (streq(json_member_text(event, "type"), "ended")) {
        follower->ended = json_incref((json_t *)event);
        return EVENTS_ENOUGH;
    }
    if (json_member_int(event, "lost_bytes"))
        cli_note("%jd bytes of the log are no longer kept", (intmax_t)json_member_int(event, "lost_bytes"));
    if (json_object_get(event, "text"))
        print_log(json_object_get(event, "text"), follower->to);
    return 0;
}

/* The caller frees *ended. */
static int follow(const char *id, FILE *to, json_t **ended, struct error *err) {
    struct follower follower = {to};
    if (events_follow(PATH("/v1/builds/%s/logs", id), on_event, &follower, err) < 0)
        return err->code;
    *ended = follower.ended;
    (void)json_object_del(*ended, "type");
    if (streq(json_member_text(*ended, "state"), "succeeded"))
        return 0;
    const char *step = json_member_text(*ended, "step");
    return error_set(err, ERR_OPERATION_FAILED, "%s stopped%s%.120s: %s", id, *step ? " at " : "", step,
                     *ended ? json_member_text(*ended, "error") : "its log has ended");
}

enum {
    CANCEL_S = 30
};

static sigset_t stop_signals;

static void *await_signal(void *id) {
    int number;
    AUTO(request_done) struct request request = {0};
    struct error err;
    (void)sigwait(&stop_signals, &number);
    /* A second one ends this process, and leaves the build to end by itself. */
    (void)pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);
    int r = request_prepare(&request, "POST", PATH("/v1/builds/%s:cancel", (char *)id), NULL, &err);
    if (r == 0)
        (void)curl_easy_setopt(request.curl, CURLOPT_TIMEOUT, (long)CANCEL_S);
    if (r < 0 || request_result(&request, curl_easy_perform(request.curl), NULL, &err) < 0)
        cli_note("cannot cancel the build: %s", err.message);
    for (request_done(&request);;)
        (void)pause();
    return NULL;
}

/* On a thread, which leaves this one to show how the build ends. */
static void cancel_on_signal(const char *build_id) {
    static struct id id;
    pthread_t thread;
    id = id_from(build_id);
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    (void)pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    if (pthread_create(&thread, NULL, await_signal, id.text) != 0)
        (void)pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);
}

static int see_through(const struct arguments *arguments, const json_t *build, struct error *err) {
    const char *id = json_member_text(build, "id");
    AUTO_JSON json_t *ended = NULL;
    if (!option(arguments, "detach"))
        cancel_on_signal(id);
    int r = option(arguments, "detach") ? 0 : follow(id, stderr, &ended, err);
    if (option(arguments, "json") && (ended || r == 0))
        print_json(ended ?: build);
    else if (r == 0)
        puts(ended ? json_member_text(ended, "digest") : id);
    return r;
}

int build_show(const char *id, struct error *err) {
    AUTO_JSON json_t *ended = NULL;
    return follow(id, stderr, &ended, err);
}

int template_logs(const struct arguments *arguments, struct error *err) {
    const char *word = arguments->words.items[1];
    AUTO_FREE char *name = url_encode(word);
    AUTO_JSON json_t *page = NULL;
    AUTO_JSON json_t *ended = NULL;
    if (!id_valid(word, "bld_") && api("GET", PATH("/v1/builds?limit=1&name=%s", name), NULL, &page, err) < 0)
        return err->code;
    const char *id = page ? json_member_text(json_array_get(json_object_get(page, "data"), 0), "id") : word;
    return *id ? follow(id, stdout, &ended, err)
               : error_set(err, ERR_NOT_FOUND, "there is no build of \"%s\"", word);
}

/* ---- Starting ---- */

/* `path` is a directory, a file, or "-". */
static int send_archive(const struct arguments *arguments, const json_t *body, const char *path,
                        const struct ignore *ignored, struct error *err) {
    AUTO_CLOSE int fd = streq(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *options = checked(json_dumps(body, JSON_COMPACT | JSON_ENSURE_ASCII));
    AUTO_FREE char *header = xasprintf("X-Build-Options: %s", options);
    struct transfer transfer = {fd, path, isatty(STDERR_FILENO), header};
    AUTO_JSON json_t *build = NULL;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "%s", path);
    if (strlen(options) > OPTIONS_HEADER_MAX)
        return error_set(err, -EINVAL, "the options come to more than %d bytes", OPTIONS_HEADER_MAX);
    if (S_ISDIR(status.st_mode) && transfer_use_directory(&transfer, path, true, ignored, err) < 0)
        return err->code;
    return transfer_run(&transfer, "POST", BUILD_ROUTE,
                        S_ISREG(status.st_mode) && !streq(path, "-") ? status.st_size : -1, &build, err)
               ?: see_through(arguments, build, err);
}

/* Where the file lies in the context, for the caller to free; or NULL. */
static char *place_in_context(const char *directory, const char *file) {
    AUTO_FREE char *root = realpath(directory, NULL);
    AUTO_FREE char *path = realpath(file, NULL);
    const char *inside = root && path ? skip_prefix(path, PATH("%s/", root)) : NULL;
    return inside ? xstrdup(inside) : NULL;
}

static int set_file_text(json_t *body, const char *key, struct bytes text, struct error *err) {
    return set_text(body, key, memchr(text.data, 0, text.size) ? "\xff" : (char *)text.data, err);
}

/*
 * The Dockerfile's own ignore file takes the place of the context's. `inside` is where the Dockerfile lies in
 * the context, or NULL. The builder finds the same file if it can, and otherwise is sent its text.
 */
static int choose_ignore_file(const char *directory, const char *file, const char *inside, json_t *body,
                              struct ignore *ignored, struct error *err) {
    struct path path = path_of("%s" IGNORE_FILE, file), expected = path_of("%s" IGNORE_FILE, inside ?: "");
    if (access(path.text, F_OK) < 0)
        path = path_of("%s/" IGNORE_FILE, directory);
    if (access(PATH("%s/%s", directory, expected.text), F_OK) < 0)
        expected = path_of(IGNORE_FILE);
    AUTO_BYTES struct bytes patterns = {0};
    if (access(path.text, F_OK) < 0)
        return set_text(body, "dockerignore", "", err);
    if (read_given_file(path.text, IGNORE_FILE_MAX, &patterns, err) < 0 ||
        ignore_parse(ignored, patterns, err) < 0)
        return err->code;
    AUTO_FREE char *place = place_in_context(directory, path.text);
    if (!place || !streq(place, expected.text))
        return set_file_text(body, "dockerignore", patterns, err);
    ignore_spare(ignored, place);
    return 0;
}

/* One that lies in the context is named; any other is sent as text. */
static int choose_dockerfile(const char *directory, const char *given, json_t *body, struct ignore *ignored,
                             struct error *err) {
    AUTO_FREE char *named = given ? xstrdup(given) : xasprintf("%s/Dockerfile", directory);
    AUTO_FREE char *lower = xasprintf("%.*sdockerfile", (int)(path_last(named) - named), named);
    bool is_lower =
        streq(path_last(named), "Dockerfile") && access(named, F_OK) < 0 && access(lower, F_OK) == 0;
    const char *file = is_lower ? lower : named;
    AUTO_FREE char *inside = place_in_context(directory, file);
    AUTO_BYTES struct bytes text = {0};
    if (choose_ignore_file(directory, named, inside, body, ignored, err) < 0)
        return err->code;
    if (inside)
        ignore_spare(ignored, inside);
    if (inside || (!given && access(file, F_OK) < 0))
        return set_text(body, "file", inside, err);
    return read_given_file(file, OPTIONS_HEADER_MAX, &text, err)
               ?: set_file_text(body, "dockerfile", text, err);
}

/* Whatever may name a registry: the Dockerfile, and the arguments that it is given. */
static int set_logins(const struct arguments *arguments, json_t *body, struct error *err) {
    const char *file = json_member_text(body, "file"), *directory = arguments->words.items[2];
    AUTO_BYTES struct bytes text = {0};
    if (file_read(PATH("%s/%s", directory, *file ? file : "dockerfile"), MIB, &text, &(struct error){0}) < 0)
        bytes_done(&text);
    AUTO_FREE char *options = json_line(body);
    AUTO_FREE char *both = xasprintf("%s %s", text.data ? (char *)text.data : "", options);
    return set_pull_options(body, arguments, both, err);
}

int template_build(const struct arguments *arguments, struct error *err) {
    const char *directory = arguments->words.items[2];
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *pairs = json_object();
    AUTO(ignore_done) struct ignore ignored = {0};
    if (read_options(arguments, body, err) < 0 || set_pairs(pairs, "build-arg", arguments, err) < 0 ||
        set_build_secrets(body, option_values(arguments, "secret"), OPTIONS_HEADER_MAX, err) < 0 ||
        choose_dockerfile(directory, option(arguments, "file"), body, &ignored, err) < 0)
        return err->code;
    (void)json_object_set(body, "build_args", json_object_get(pairs, "build-arg"));
    return set_logins(arguments, body, err) ?: send_archive(arguments, body, directory, &ignored, err);
}

int template_import(const struct arguments *arguments, struct error *err) {
    const char *source = arguments->words.items[2], *sandbox = option(arguments, "sandbox"),
               *snapshot = option(arguments, "snapshot");
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *build = NULL;
    struct id id;
    if (!!source + !!sandbox + !!snapshot != 1)
        return error_set(err, -EINVAL,
                         "import takes one of: an image, a template or an archive; --sandbox; --snapshot");
    if (read_options(arguments, body, err) < 0)
        return err->code;
    /* A directory counts only if it is an OCI layout, so that one of the same name does not hide an image. */
    struct stat status;
    if (source && (streq(source, "-") || strchr("./", *source) || strstr(source, ".tar") ||
                   (stat(source, &status) == 0 &&
                    (!S_ISDIR(status.st_mode) || access(PATH("%s/index.json", source), F_OK) == 0)))) {
        (void)json_object_set_new(body, "archive", json_true());
        return send_archive(arguments, body, source, NULL, err);
    }
    if (source && set_pull_options_for(body, arguments, source, true, err) < 0)
        return err->code;
    int r = source    ? set_text(body, "from", source, err)
            : sandbox ? sandbox_resolve(sandbox, &id, err) ?: set_text(body, "sandbox_id", id.text, err)
                      : snapshot_resolve(snapshot, NULL, &id, err) ?: set_text(body, "snapshot_id", id.text, err);
    return r ?: api("POST", BUILD_ROUTE, body, &build, err) ?: see_through(arguments, build, err);
}

/* Others may be waiting for it, so a signal does not cancel it. */
static int pull(const struct arguments *arguments, const char *name, json_t **out, struct error *err) {
    AUTO_JSON json_t *body = json_object();
    if (set_text(body, "image", name, err) < 0 ||
        set_pull_options_for(body, arguments, name, true, err) < 0 ||
        api("POST", "/v1/images:pull", body, out, err) < 0)
        return err->code;
    AUTO_JSON json_t *begun = TAKE(*out);
    return follow(json_member_text(begun, "id"), stderr, out, err);
}

int template_pull(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *build = NULL;
    if (pull(arguments, arguments->words.items[1], &build, err) < 0)
        return err->code;
    if (option(arguments, "json"))
        print_json(build);
    else
        puts(json_member_text(build, "digest"));
    return 0;
}

int pull_if_missing(const struct arguments *arguments, const char *name, struct error *err) {
    AUTO_FREE char *encoded = url_encode(name);
    AUTO_JSON json_t *build = NULL;
    int r = api("GET", PATH("/v1/templates/%s", encoded), NULL, NULL, err);
    return r == ERR_NOT_FOUND ? pull(arguments, name, &build, err) : r;
}
