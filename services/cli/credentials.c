/* credential and encryption-key. */
#include <termios.h>

#include "base/clock.h"
#include "base/fs.h"
#include "commands.h"
#include "crypto/crypto.h"
#include "http/url.h"
#include "model/credential.h"
#include "model/wire_error.h"

/* One line, without echo. */
static int ask_for_value(struct bytes *out, struct error *err) {
    struct termios modes, quiet;
    *out = (struct bytes){xcalloc(CREDENTIAL_VALUE_MAX + 1, 1)};
    if (tcgetattr(STDIN_FILENO, &modes) < 0)
        return error_errno(err, "cannot use the terminal");
    quiet = modes;
    quiet.c_lflag = (quiet.c_lflag & ~(ECHO | ISIG)) | ECHONL;
    /* Ctrl-C ends the line, so that the echo is turned on again. */
    quiet.c_cc[VEOL] = modes.c_cc[VINTR];
    (void)tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet);
    (void)fputs("Value: ", stderr);
    ssize_t size = read(STDIN_FILENO, out->data, CREDENTIAL_VALUE_MAX);
    (void)tcsetattr(STDIN_FILENO, TCSAFLUSH, &modes);
    out->size = MAX(size, 0);
    return size > 0 && out->data[size - 1] == '\n' ? 0 : error_set(err, -EINTR, "no value was given");
}

static int set_value(json_t *body, const struct arguments *arguments, struct error *err) {
    const char *file = option(arguments, "from-file") ?: "-";
    AUTO(bytes_wipe) struct bytes content = {0};
    if ((streq(file, "-") && isatty(STDIN_FILENO)
             ? ask_for_value(&content, err)
             : read_given_file(file, CREDENTIAL_VALUE_MAX + KIB, &content, err)) < 0)
        return err->code;
    const char *start = skip_prefix((char *)content.data, UTF8_BOM) ?: (char *)content.data,
               *end = (char *)content.data + content.size;
    start += strspn(start, " \t\r\n");
    while (end > start && end[-1] && strchr(" \t\r\n", end[-1]))
        end--;
    return credential_value_check((struct bytes){(uint8_t *)start, end - start}, err)
               ?: json_object_set_new(body, "value", json_stringn(start, end - start));
}

static int set_limits(json_t *body, const struct arguments *arguments, struct error *err) {
    const char *rate = option(arguments, "rate-limit"), *expires = option(arguments, "expires");
    int64_t ms = 0;
    if (expires && (streq(expires, "never") || duration_parse(expires, &ms)))
        (void)json_object_set_new(body, "expires_at",
                                  json_time(streq(expires, "never") ? 0 : clock_now() + ms * 1000));
    else if (set_text(body, "expires_at", expires, err) < 0)
        return err->code;
    if (!rate || streq(rate, "none"))
        return rate ? json_object_set_new(body, "rate_limit", json_null()) : 0;
    char *per;
    json_int_t requests = strtoll(rate, &per, 10);
    if (*per != '/' || !duration_parse(per + 1, &ms))
        return error_set(err, -EINVAL, "--rate-limit takes COUNT/DURATION, such as 600/1m, or none");
    return json_object_set_new(body, "rate_limit",
                               json_pack("{sI ss}", "requests", requests, "per", per + 1));
}

/* The options replace the body's whole `inject`, apart from --keep-existing alone. */
static int set_injection(json_t *body, const struct arguments *arguments, struct error *err) {
    bool for_git = option(arguments, "git");
    AUTO_JSON json_t *inject = json_object();
    if (for_git &&
        (option(arguments, "header") || option(arguments, "query") || option(arguments, "form-field")))
        return error_set(err, -EINVAL, "--git sets Basic authentication, so it goes only with --basic-user");
    /* GitHub needs this user for an app's token. Otherwise it, GitLab and Gitea take a token with any. */
    if (for_git)
        (void)json_object_set_new(inject, "basic_user", json_string("x-access-token"));
    if (set_texts(inject, "header basic-user query form-field format", arguments, err) < 0)
        return err->code;
    if (json_object_size(inject))
        (void)json_object_set(body, "inject", inject);
    if ((for_git || option(arguments, "keep-existing")) &&
        json_object_set_new(json_object_get(body, "inject"), "keep_existing", json_true()) < 0)
        return error_set(err, -EINVAL, "give --header or --basic-user with --keep-existing");
    return 0;
}

static int set_usage(json_t *body, const struct arguments *arguments, struct error *err) {
    static const char *const LISTS[][2] = {{"host", "hosts"}, {"method", "methods"}};
    for (size_t i = 0; i < COUNT(LISTS); i++) {
        const struct strings *values = option_values(arguments, LISTS[i][0]);
        if (values->count)
            (void)json_object_set_new(body, LISTS[i][1], json_texts(values->items, values->count));
    }
    if (set_injection(body, arguments, err) < 0)
        return err->code;
    return set_texts(body, "path-prefix env", arguments, err) ?: set_limits(body, arguments, err);
}

static int read_scope(const struct arguments *arguments, json_t **out, struct error *err) {
    struct id id;
    const char *sandbox = option(arguments, "sandbox");
    if (sandbox && option(arguments, "organization"))
        return error_set(err, -EINVAL, "give --sandbox or --organization, not both");
    if (sandbox && sandbox_resolve(sandbox, &id, err) < 0)
        return err->code;
    *out = json_pack("{ss ss*}", "level",
                     sandbox                             ? "sandbox"
                     : option(arguments, "organization") ? "organization"
                                                         : "project",
                     "sandbox_id", sandbox ? id.text : NULL);
    return 0;
}

/* An id, or a name in the scope that the options give. */
static int find(const struct arguments *arguments, struct path *path, struct error *err) {
    const char *reference = arguments->words.items[1];
    AUTO_FREE char *encoded = url_encode(reference);
    AUTO_JSON json_t *scope = NULL;
    AUTO_JSON json_t *found = NULL;
    *path = path_of("/v1/credentials/%s", encoded);
    if (skip_prefix(reference, CREDENTIAL_ID_PREFIX))
        return 0;
    if (read_scope(arguments, &scope, err) < 0 ||
        api_list(PATH("/v1/credentials?name=%s", encoded), &found, err) < 0)
        return err->code;
    size_t index;
    const json_t *item;
    json_array_foreach (found, index, item) {
        *path = path_of("/v1/credentials/%s", json_member_text(item, "id"));
        if (json_equal(json_object_get(item, "scope"), scope))
            return 0;
    }
    return error_set(err, ERR_NOT_FOUND, "the %s has no credential \"%s\"%s",
                     json_member_text(scope, "level"), reference,
                     index ? "; another scope has, so give --organization, --sandbox or its id" : "");
}

static int put(const struct arguments *arguments, const char *method, const char *path, json_t *body,
               struct error *err) {
    const char *verb = arguments->words.items[0];
    AUTO_JSON json_t *result = NULL;
    if (set_usage(body, arguments, err) < 0 ||
        ((!streq(verb, "update") || option(arguments, "from-file")) && set_value(body, arguments, err) < 0) ||
        api(method, path, body, &result, err) < 0)
        return err->code;
    if (option(arguments, "json"))
        print_json(result);
    else
        puts(json_member_text(result, "id"));
    return 0;
}

static int create(const struct arguments *arguments, struct error *err) {
    json_t *scope = NULL;
    if (read_scope(arguments, &scope, err) < 0)
        return err->code;
    AUTO_JSON json_t *body =
        json_pack("{so so s{ss ss}}", "name", json_text(arguments->words.items[1]), "scope", scope, "inject",
                  "header", "Authorization", "format", "Bearer " VALUE_MARK);
    return put(arguments, "POST", "/v1/credentials", body, err);
}

static int update(const struct arguments *arguments, struct error *err) {
    struct path path;
    AUTO_JSON json_t *body = json_object();
    return find(arguments, &path, err) ?: put(arguments, "PUT", path.text, body, err);
}

static int inspect_or_remove(const struct arguments *arguments, struct error *err) {
    bool removes = streq(arguments->words.items[0], "rm");
    struct path path;
    AUTO_JSON json_t *result = NULL;
    if (find(arguments, &path, err) < 0 || api(removes ? "DELETE" : "GET", path.text, NULL, &result, err) < 0)
        return err->code;
    if (!removes)
        print_json(result);
    return 0;
}

static int list(const struct arguments *arguments, struct error *err) {
    bool audits = streq(arguments->words.items[0], "audit");
    struct id sandbox = {0};
    AUTO_FREE char *name = url_encode(arguments->words.items[1] ?: "");
    AUTO_JSON json_t *items = NULL;
    if ((option(arguments, "sandbox") && sandbox_resolve(option(arguments, "sandbox"), &sandbox, err) < 0) ||
        api_list(PATH("/v1/%s?%s%s%s%s", audits ? "audit" : "credentials", *name ? "name=" : "", name,
                      *sandbox.text ? "&sandbox_id=" : "", sandbox.text),
                 &items, err) < 0)
        return err->code;
    if (option(arguments, "json")) {
        print_json(items);
        return 0;
    }
    static const char *const OF_A_RECORD[] = {"time",       "actor", "action", "name",
                                              "sandbox_id", "host",  "reason"};
    struct table table = {.columns = audits ? COUNT(OF_A_RECORD) : 5};
    strings_add_words(&table.cells,
                      audits ? "TIME ACTOR ACTION NAME SANDBOX HOST REFUSAL" : "ID NAME SCOPE HOSTS EXPIRES");
    size_t index;
    const json_t *item;
    json_array_foreach (items, index, item) {
        for (size_t i = 0; audits && i < COUNT(OF_A_RECORD); i++)
            table_add(&table, json_member_text(item, OF_A_RECORD[i]));
        if (audits)
            continue;
        const json_t *scope = json_object_get(item, "scope"), *hosts = json_object_get(item, "hosts");
        table_add(&table, json_member_text(item, "id"));
        table_add(&table, json_member_text(item, "name"));
        table_add(&table,
                  json_member_text(scope, json_object_get(scope, "sandbox_id") ? "sandbox_id" : "level"));
        table_add(&table, PATH("%s%s", json_string_value(json_array_get(hosts, 0)) ?: "",
                               json_array_size(hosts) > 1 ? ", ..." : ""));
        table_add(&table, json_member_text(item, "expires_at"));
    }
    table_print(&table);
    return 0;
}

#define OF_A_SCOPE "organization sandbox json "
#define OF_A_CHANGE                                                                                          \
    OF_A_SCOPE                                                                                               \
    "from-file host method path-prefix header basic-user query form-field format keep-existing git "         \
    "env expires rate-limit"

static int run(const struct arguments *arguments, struct error *err) {
    static const struct {
        const char *name, *options;
        int (*run)(const struct arguments *arguments, struct error *err);
    } VERBS[] = {{"create", OF_A_CHANGE, create},       {"rotate", OF_A_CHANGE, update},
                 {"update", OF_A_CHANGE, update},       {"inspect", OF_A_SCOPE, inspect_or_remove},
                 {"rm", OF_A_SCOPE, inspect_or_remove}, {"ls", "sandbox json", list},
                 {"audit", "sandbox json", list}};
    for (size_t i = 0; i < COUNT(VERBS); i++)
        if (streq(arguments->words.items[0], VERBS[i].name) &&
            (arguments->words.count == 2 || VERBS[i].run == list))
            return refuse_other_options(arguments, VERBS[i].options, err) ?: VERBS[i].run(arguments, err);
    return refuse_usage(arguments, err);
}

const struct command command_credential = {
    .name = "credential",
    .usage = "create|rotate|update|inspect|rm [OPTION]... NAME | ls|audit [NAME]  (a value comes on stdin)",
    .summary = "Keep secrets that the gateway adds to a sandbox's requests",
    .options = {{"from-file", 0, "FILE", "Read the value from here"},
                {"host", 0, "HOST", "Send it to this name, or to *.DOMAIN"},
                {"method", 0, "METHOD", "Only with this method"},
                {"path-prefix", 0, "PATH", "Only below this path"},
                {"header", 0, "NAME", "As this header (Authorization, after \"Bearer\")"},
                {"basic-user", 0, "USER", "As this user's Basic password", .may_be_empty = true},
                {"query", 0, "NAME", "As this query parameter"},
                {"form-field", 0, "NAME", "As this field of a form, or of a JSON body"},
                {"format", 0, "TEXT", "With one of those four: text around {value}"},
                {"keep-existing", 0, NULL,
                 "Leave a client's own header alone, unless it holds the placeholder"},
                {"git", 0, NULL, "For git and Git LFS: --basic-user x-access-token --keep-existing"},
                {"env", 'e', "NAME", "Give commands a placeholder in this variable", .may_be_empty = true},
                {"expires", 0, "WHEN", "A time, a duration from now, or never"},
                {"rate-limit", 0, "LIMIT", "Such as 600/1m, or none"},
                {"organization", 0, NULL, "The organization's, not the project's"},
                {"sandbox", 0, "SANDBOX", "That sandbox's own"},
                OPTION_JSON},
    .min_words = 1,
    .max_words = 2,
    .run = run,
};

static int run_key(const struct arguments *arguments, struct error *err) {
    static const char *const VERBS[][3] = {
        {"show", "GET", ""}, {"set", "PUT", ""}, {"rotate", "POST", ":rotate"}, {"rm", "DELETE", ""}};
    const struct strings *words = &arguments->words;
    bool sets = streq(words->items[0], "set");
    AUTO_JSON json_t *body = words->count == 3 ? json_pack("{so so}", "provider", json_text(words->items[1]),
                                                           "key", json_text(words->items[2]))
                                               : NULL;
    AUTO_JSON json_t *result = NULL;
    for (size_t i = 0; i < COUNT(VERBS) && words->count == (sets ? 3 : 1); i++) {
        if (!streq(words->items[0], VERBS[i][0]))
            continue;
        if (api(VERBS[i][1], PATH("/v1/encryption-key%s", VERBS[i][2]), body, &result, err) < 0)
            return err->code;
        print_json(result);
        return 0;
    }
    return refuse_usage(arguments, err);
}

const struct command command_encryption_key = {
    .name = "encryption-key",
    .usage = "show | set vault_transit|aws_kms KEY | rotate | rm",
    .summary = "Put the organization's stored data under a key of its own",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = 3,
    .run = run_key,
};
