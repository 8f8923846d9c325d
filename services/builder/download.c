#include "download.h"

#include "guest.h"
#include "model/template.h"
#include "report.h"
#include "secrets.h"

/* What was fetched, and a text that changes when that does. */
#define FILES "/tmp/add/files"
#define VERSION "/tmp/add/version"

/* The file is for root alone, and has the server's time or else none. Its name may look like a pattern, so
 * the copy finds it as the only one in FILES. */
static const char DOWNLOAD_SCRIPT[] =
    "mkdir -p " FILES " && cd " FILES "\n"
    "modified=$(curl -q --fail --silent --show-error --location --globoff --proto =http,https \\\n"
    "    --connect-timeout 30 --speed-limit 1 --speed-time 120 ${AUTHORIZATION:+--header \"$AUTHORIZATION\"} \\\n"
    "    --write-out '%header{last-modified}' --output ../download --url \"$URL\")\n"
    "algorithm=${CHECKSUM%%:*}\n"
    "found=${algorithm:=sha256}:$(${algorithm}sum <../download | cut -d' ' -f1)\n"
    "[ \"${CHECKSUM:-$found}\" = \"$found\" ] || { echo \"its checksum is $found, not $CHECKSUM\"; exit 1; }\n"
    "chmod 600 ../download\n"
    "touch -d \"${modified:-@0}\" ../download 2>/dev/null || touch -d @0 ../download\n"
    "mv ../download \"./$NAME\"\n"
    "echo $found >" VERSION;

/* The login goes into git's environment, so that a .git which is kept does not have it. */
static const char CLONE_SCRIPT[] =
    "export GIT_TERMINAL_PROMPT=0 GIT_HTTP_LOW_SPEED_LIMIT=1 GIT_HTTP_LOW_SPEED_TIME=120\n"
    "[ -z \"$AUTHORIZATION\" ] ||\n"
    "    export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=\"http.${URL%%://*}://$HOST/.extraHeader\" GIT_CONFIG_VALUE_0=\"$AUTHORIZATION\"\n"
    "git init -q -b main /tmp/add/clone && cd /tmp/add/clone\n"
    "git remote add origin \"$URL\"\n"
    /* A server may have no shallow clones, or give a commit only as part of a branch. */
    "if git fetch -q --depth=1 --no-tags -- origin \"${REF:-HEAD}\" 2>/dev/null ||\n"
    "    { [ -z \"$IS_COMMIT\" ] && git fetch -q --no-tags -- origin \"${REF:-HEAD}\"; }; then\n"
    "    wanted=FETCH_HEAD\n"
    "    tag=$(sed -n \"s/^[0-9a-f]*\\t[^\\t]*\\ttag '\\(.*\\)' of .*/\\1/p\" .git/FETCH_HEAD)\n"
    "    [ -z \"$tag\" ] || git update-ref \"refs/tags/$tag\" FETCH_HEAD\n"
    "else\n"
    "    [ -n \"$IS_COMMIT\" ]\n"
    "    git fetch -q --tags origin\n"
    "    wanted=$REF\n"
    "fi\n"
    "git -c advice.detachedHead=false checkout -q --detach \"$wanted\"\n"
    "commit=$(git rev-parse HEAD)\n"
    "case \" $commit $(git rev-parse \"$wanted\")\" in *\" $CHECKSUM\"*) ;;\n"
    "*) echo \"its commit is $commit, not $CHECKSUM\"; exit 1 ;; esac\n"
    "[ -n \"$SKIPS_SUBMODULES\" ] || git submodule -q update --init --recursive --depth=1 2>/dev/null ||\n"
    "    git submodule -q update --init --recursive\n"
    "time=$(git log -1 --format=%ct)\n"
    "git remote set-url origin \"${URL%%://*}://$HOST/${URL#*://*/}\"\n"
    "rm -rf .git/FETCH_HEAD .git/logs\n"
    "[ -n \"$KEEPS_GIT\" ] || find . -name .git -prune -exec rm -rf {} +\n"
    "[ -z \"$HAS_COMMIT_TIMES\" ] || find . -exec touch -h -d \"@$time\" {} +\n"
    "case $(realpath \"./$SUBDIRECTORY\")/ in \"$PWD\"/*) [ -d \"./$SUBDIRECTORY\" ] ;; *) false ;; esac ||\n"
    "    { echo \"the repository has no directory $SUBDIRECTORY\"; exit 1; }\n"
    "ln -s \"$PWD/$SUBDIRECTORY\" " FILES "\n"
    "echo $commit >" VERSION;

/* The header from the secrets that BuildKit reads for this, or "". NULL on failure. */
static char *authorization_for(const struct remote_source *remote, struct error *err) {
    AUTO_FREE char *name = xmemdup(remote->host, strcspn(remote->host, ":"));
    AUTO(strings_done) struct strings ids = {0};
    if (remote->is_git) {
        strings_add(&ids, "GIT_AUTH_HEADER.%s", remote->host);
        strings_add(&ids, "GIT_AUTH_TOKEN.%s", remote->host);
        strings_add_words(&ids, "GIT_AUTH_HEADER GIT_AUTH_TOKEN");
    } else {
        strings_add(&ids, "HTTP_AUTH_HEADER_%s", name);
        strings_add(&ids, "HTTP_AUTH_TOKEN_%s", name);
    }
    for (size_t i = 0; i < ids.count; i++) {
        if (!secret_find(ids.items[i]))
            continue;
        AUTO_JSON json_t *text = secret_as_text(ids.items[i], err);
        if (!text)
            return NULL;
        AUTO_FREE char *copy = xstrdup(json_string_value(text));
        const char *value = text_trim(copy);
        if (strpbrk(value, "\r\n")) {
            error_set(err, -EINVAL, "the secret %.300s has more than one line", ids.items[i]);
            return NULL;
        }
        bool is_header = i % 2 == 0;
        if (is_header || !remote->is_git)
            return xasprintf("Authorization: %s%s", is_header ? "" : "Bearer ", value);
        AUTO_FREE char *login = xasprintf("x-access-token:%s", value);
        AUTO_FREE char *encoded = base64_encode(login, strlen(login));
        return xasprintf("Authorization: Basic %s", encoded);
    }
    return xstrdup("");
}

static const char *flag(bool is_set) {
    return is_set ? "1" : "";
}

/* The script's variables, apart from the login. */
static json_t *variables_of(const struct remote_source *remote) {
    return json_pack("{so so so so so so ss ss ss ss}", "URL", json_text(remote->url), "HOST",
                     json_text(remote->host), "NAME", json_text(remote->name), "REF", json_text(remote->ref),
                     "SUBDIRECTORY", json_text(remote->subdirectory), "CHECKSUM", json_text(remote->checksum),
                     "IS_COMMIT", flag(text_is(remote->ref, HEX_DIGITS, 40, 64)), "KEEPS_GIT",
                     flag(remote->keeps_git_directory), "SKIPS_SUBMODULES", flag(remote->skips_submodules),
                     "HAS_COMMIT_TIMES", flag(remote->has_commit_times));
}

static int fetch(struct stage *fetcher, void *arg, struct error *err) {
    const struct remote_source *remote = arg;
    AUTO_FREE char *authorization = authorization_for(remote, err);
    if (!authorization || stage_open(fetcher, err) < 0)
        return err->code;
    json_t *env = variables_of(remote);
    (void)json_object_set_new(env, "AUTHORIZATION", json_text(authorization));
    AUTO_JSON json_t *command =
        json_pack("{s[sss] so ss}", "command", "/bin/sh", "-ec",
                  remote->is_git ? CLONE_SCRIPT : DOWNLOAD_SCRIPT, "env", env, "user", "root");
    if (guest_run(fetcher->sandbox_id.text, command, err) == 0)
        return 0;
    stage_note_refusals(fetcher);
    return error_wrap(err, "cannot fetch from %.100s with %s", remote->host, remote->is_git ? "git" : "curl");
}

int download_and_copy(struct stage *stage, const struct remote_source *remote, struct copy copy,
                      struct error *err) {
    AUTO(stage_done) struct stage fetcher = {0};
    AUTO_BYTES struct bytes found = {0};
    bool is_pinned = remote_source_is_pinned(remote);
    if (stage_from_template(&fetcher, DEFAULT_TEMPLATE, err) < 0)
        return err->code;
    if (!is_pinned && (fetch(&fetcher, (void *)remote, err) < 0 ||
                       guest_read_file(fetcher.sandbox_id.text, VERSION, KIB, &found, err) < 0))
        return err->code;
    struct sha256_hex version = cache_label(
        json_pack("[o o]", variables_of(remote), json_text(found.data ? (char *)found.data : "")));
    struct strings sources = {(char *[]){remote->is_git ? FILES : FILES "/*"}, 1};
    copy.selection.sources = &sources;
    copy.selection.from = &fetcher;
    copy.unpacks &= !remote->is_git;
    copy.version = version.text;
    copy.provide = is_pinned ? fetch : NULL;
    copy.ctx = (void *)remote;
    return copy_files(stage, &copy, err);
}
