/* run, exec and shell. */
#include "attach.h"
#include "base/fs.h"
#include "commands.h"
#include "keeper.h"

/* clang-format off */
#define OPTIONS_OF_A_PLACE                                                       \
    {"cwd", 'w', "DIR", "The working directory (the template's)"},               \
    {"user", 'u', "USER", "Run as this user (the template's)"}
#define OPTIONS_OF_A_COMMAND                                                     \
    OPTIONS_OF_A_PLACE,                                                          \
    {"timeout", 0, "DURATION", "End it and its children after, say, 30s"},       \
    {"no-stdin", 'n', NULL, "Do not pass stdin on"},                             \
    {"tty", 0, NULL, "Give it a terminal"}
/* clang-format on */

/* To a command, /dev/null is the same as no stdin, which takes no call to close. A terminal's end is a key.
 */
static bool passes_stdin(const struct arguments *arguments) {
    struct stat ours, null;
    bool is_null = fstat(STDIN_FILENO, &ours) == 0 && S_ISCHR(ours.st_mode) &&
                   stat("/dev/null", &null) == 0 && ours.st_rdev == null.st_rdev;
    return !option(arguments, "no-stdin") && (!is_null || option(arguments, "tty"));
}

static int describe_command(const struct arguments *arguments, size_t first_word, json_t **out,
                            struct error *err) {
    json_t *words = json_array();
    AUTO_JSON json_t *command = json_pack("{so sb}", "command", words, "stdin", passes_stdin(arguments));
    for (size_t i = first_word; i < arguments->words.count; i++)
        if (json_array_append_new(words, json_string(arguments->words.items[i])) < 0)
            return error_set(err, -EINVAL, "word %zu of the command is not UTF-8", i - first_word + 1);
    if (set_text(command, "cwd", option(arguments, "cwd"), err) < 0 ||
        set_text(command, "user", option(arguments, "user"), err) < 0 ||
        set_text(command, "timeout", option(arguments, "timeout"), err) < 0)
        return err->code;
    if (option(arguments, "tty"))
        (void)json_object_set_new(command, "pty", terminal_size());
    *out = TAKE(command);
    return 0;
}

static int run(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *command = NULL;
    if (describe_command(arguments, 0, &command, err) < 0)
        return err->code;
    struct keeper keeper;
    if (keeper_start(&keeper, err) < 0)
        return err->code;
    /* A signal must not end this process while it alone knows of the sandbox. */
    attach_catch_signals();
    AUTO_JSON json_t *accepted = NULL;
    int status = sandbox_request(arguments, KEEPER_LEASE, &accepted, err);
    struct id id = id_from(json_member_text(accepted, "sandbox_id"));
    if (status == 0) {
        keeper_hold(&keeper, &id);
        /* A pull or a wait for room may take long. If a signal ends it, the keeper deletes the sandbox. */
        bool waits = streq(json_member_text(json_object_get(accepted, "operation"), "state"), "queued");
        if (waits)
            attach_release_signals();
        status = sandbox_await(accepted, err);
        if (waits)
            attach_catch_signals();
    }
    if (status == 0)
        status = attach_run(&id, command, err);
    if (status > 0)
        note_refusals(&id);
    struct error cleanup;
    if (*id.text && sandbox_delete(&id, &cleanup) < 0)
        cli_note("could not delete %s: %s", id.text, cleanup.message);
    keeper_stop(&keeper);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage = "[OPTION]... -- COMMAND...",
    .summary = "Run a command in a new sandbox, then delete it",
    .options = {OPTIONS_OF_A_SANDBOX, OPTIONS_OF_A_COMMAND},
    .min_words = 1,
    .max_words = SIZE_MAX,
    .program_at = 1,
    .run = run,
};

static int run_in_named(const struct arguments *arguments, json_t *command, struct error *err) {
    struct id id;
    if (set_pairs(command, "env", arguments, err) < 0 ||
        sandbox_resolve(arguments->words.items[0], &id, err) < 0)
        return err->code;
    attach_catch_signals();
    return attach_run(&id, command, err);
}

static int exec(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *command = NULL;
    return describe_command(arguments, 1, &command, err) ?: run_in_named(arguments, command, err);
}

const struct command command_exec = {
    .name = "exec",
    .usage = "[OPTION]... SANDBOX -- COMMAND...",
    .summary = "Run a command in a sandbox",
    .options = {OPTION_ENV, OPTIONS_OF_A_COMMAND},
    .min_words = 2,
    .max_words = SIZE_MAX,
    .program_at = 2,
    .run = exec,
};

static int shell(const struct arguments *arguments, struct error *err) {
    AUTO_JSON json_t *command = NULL;
    if (describe_command(arguments, 1, &command, err) < 0)
        return err->code;
    (void)json_object_update_new(command, json_pack("{s[sss]}", "command", "sh", "-c", "exec \"$SHELL\" -l"));
    /* With a script on stdin there is no terminal, as with ssh. */
    if (isatty(STDIN_FILENO))
        (void)json_object_set_new(command, "pty", terminal_size());
    return run_in_named(arguments, command, err);
}

const struct command command_shell = {
    .name = "shell",
    .usage = "[OPTION]... SANDBOX",
    .summary = "Open a login shell in a sandbox",
    .options = {OPTION_ENV, OPTIONS_OF_A_PLACE},
    .min_words = 1,
    .max_words = 1,
    .program_at = 2,
    .run = shell,
};
