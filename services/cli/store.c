/* store. */
#include <unistd.h>

#include "commands.h"

#define CHECK_PATH "/v1/store/check"
enum {
    LOOK_US = 300000,
    LOOKS_PER_NOTE = 30
};

static void print_finding(const json_t *finding) {
    const char *snapshot_id = json_member_text(finding, "snapshot_id");
    AUTO_FREE char *problem = text_printable(json_member_text(finding, "problem"));
    printf("%s %s is %s: %s\n", *snapshot_id ? "snapshot" : "template",
           *snapshot_id ? snapshot_id : json_member_text(finding, "template_digest"),
           json_member_text(finding, "result"), problem);
    size_t index;
    const json_t *sandbox;
    json_array_foreach (json_object_get(finding, "sandboxes"), index, sandbox) {
        AUTO_FREE char *name = text_printable(json_member_text(sandbox, "name"));
        printf("  affects %s (%s%s%s)\n", json_member_text(sandbox, "id"), name, *name ? ", " : "",
               json_member_text(sandbox, "state"));
    }
}

static int run(const struct arguments *arguments, struct error *err) {
    if (!streq(arguments->words.items[0], "check"))
        return refuse_usage(arguments, err);
    AUTO_JSON json_t *check = NULL;
    if (api("POST", CHECK_PATH, NULL, &check, err) < 0)
        return err->code;
    for (int looks = 1; streq(json_member_text(check, "state"), "running"); looks++) {
        if (looks % LOOKS_PER_NOTE == 0)
            cli_note("%jd of %jd checked", (intmax_t)json_member_int(check, "checked"),
                     (intmax_t)json_member_int(check, "total"));
        (void)usleep(LOOK_US);
        json_decref(TAKE(check));
        if (api("GET", CHECK_PATH, NULL, &check, err) < 0)
            return err->code;
    }

    intmax_t found = json_member_int(check, "finding_count");
    size_t index;
    const json_t *finding;
    if (option(arguments, "json")) {
        print_json(check);
    } else {
        json_array_foreach (json_object_get(check, "findings"), index, finding)
            print_finding(finding);
        printf("Checked %jd of %jd snapshots and templates; problems: %jd\n",
               (intmax_t)json_member_int(check, "checked"), (intmax_t)json_member_int(check, "total"), found);
    }
    if (streq(json_member_text(check, "state"), "failed"))
        return error_set(err, -EIO, "the check could not go on: %s", json_member_text(check, "error"));
    return found ? EXIT_FAILURE : 0;
}

const struct command command_store = {
    .name = "store",
    .usage = "check [--json]",
    .summary = "Read the object store back, and name what is damaged and the sandboxes that it affects",
    .options = {OPTION_JSON},
    .min_words = 1,
    .max_words = 1,
    .run = run,
};
