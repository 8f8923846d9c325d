#include "run.h"

#include "guest.h"
#include "mounts.h"
#include "order.h"
#include "report.h"

/* In memory, so it is no part of the disk. */
#define SCRIPT_PATH "/dev/shm/.berth-script"

struct run {
    /* As the API has it, without what is no part of the cache's key. */
    json_t *command;
    /* A file to execute, or NULL. */
    const char *script;
    struct mounts *mounts;
};

/* These need no ARG, and are set in both cases. Without an ARG a change of them repeats no step. */
static void add_proxy_variables(json_t *env) {
    static const char *const NAMES[] = {"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"};
    AUTO_JSON json_t *proxies = json_object();
    const char *given;
    json_t *value;
    json_object_foreach (order_value("build_args"), given, value) {
        for (size_t i = 0; i < COUNT(NAMES); i++) {
            if (strcasecmp(given, NAMES[i]) != 0 || !json_string_length(value))
                continue;
            AUTO_FREE char *lower = text_lower(xstrdup(NAMES[i]));
            (void)json_object_set(proxies, NAMES[i], value);
            (void)json_object_set(proxies, lower, value);
        }
    }
    (void)json_object_update_missing(env, proxies);
}

static int execute(struct stage *stage, void *arg, struct error *err) {
    const struct run *run = arg;
    const char *sandbox_id = stage->sandbox_id.text;
    AUTO_JSON json_t *command = json_deep_copy(run->command);
    json_t *env = json_object_get(command, "env");
    add_proxy_variables(env);
    if ((run->script && guest_write_file(sandbox_id, SCRIPT_PATH, 0755, TEXT_BYTES(run->script), err) < 0) ||
        mounts_attach(run->mounts, sandbox_id, env, err) < 0)
        return err->code;
    int r = guest_run(sandbox_id, command, err);
    /* Also after a failure, so that the next try has what it has downloaded. */
    mounts_collect_caches(run->mounts, sandbox_id);
    return r ?: mounts_detach(run->mounts, sandbox_id, err);
}

/* A sandbox has no devices to give, and its root needs no entitlement. */
static int check_devices(const struct instruction *instruction, struct error *err) {
    AUTO(strings_done) struct strings devices = {0};
    instruction_flags(instruction, "device", &devices);
    for (size_t i = 0; i < devices.count; i++) {
        if (strstr(devices.items[i], ",required") && !strstr(devices.items[i], ",required=false"))
            return error_set(err, -EINVAL, "a sandbox has no device %.100s", devices.items[i]);
        report_note("a sandbox has no device %s, so it is left out", devices.items[i]);
    }
    return 0;
}

static json_t *command_of(const struct scene *scene, const struct instruction *instruction,
                          const char **script) {
    AUTO(strings_done) struct strings words = {0};
    words_split(instruction->text, scene->escape, &words);
    if (instruction->heredoc_count == 0)
        return scene_command(scene, instruction, instruction->text);
    if (words.count > 1 || strpbrk(instruction->text, ";|&>")) {
        AUTO_FREE char *whole = xasprintf("%s\n%s", instruction->text, instruction->raw);
        return scene_command(scene, instruction, whole);
    }
    const char *body = instruction->heredocs[0].body;
    *script = skip_prefix(body, "#!") ? body : NULL;
    return *script ? json_pack("[s]", SCRIPT_PATH) : scene_command(scene, instruction, body);
}

int run_step(struct scene *scene, const struct instruction *instruction, struct stage *const *sources,
             struct error *err) {
    struct stage *stage = &scene->stage;
    AUTO(mounts_done) struct mounts mounts = {0};
    struct run run = {.mounts = &mounts};
    const char *user = stage_get(stage, "user"), *directory = stage_get(stage, "workdir");
    AUTO_JSON json_t *command =
        json_pack("{so so ss ss}", "command", command_of(scene, instruction, &run.script), "env",
                  scene_variables(scene), "user", *user ? user : "root", "cwd", *directory ? directory : "/");
    AUTO_JSON json_t *inputs = json_array();
    run.command = command;
    if (check_devices(instruction, err) < 0 || mounts_read(&mounts, scene, instruction, err) < 0 ||
        mounts_prepare(&mounts, sources, inputs, err) < 0)
        return err->code;

    /* A step without a network has a sandbox to itself. */
    bool is_offline = streq(instruction_flag(instruction, "network") ?: "", "none");
    if ((stage->is_offline = is_offline))
        stage_close(stage);
    int r = stage_step(stage, json_pack("[O s? O b]", command, run.script, inputs, is_offline), execute, &run,
                       err);
    stage->is_offline = false;
    /* A later step must not find a secret in the guest's memory. */
    if (r == 0 && (is_offline || mounts.have_secret))
        stage_close(stage);
    return r;
}
