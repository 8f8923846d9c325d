/* node. */
#include "base/fs.h"
#include "commands.h"
#include "listing.h"
#include "model/spec.h"

#define COLUMNS                                                                                                                  \
    "NODE=id STATE=state MODE=mode RUNTIME=runtime ACCELERATOR=accelerator SANDBOXES=usage.sandboxes USED_MIB=usage.memory_mib " \
    "CAPACITY_MIB=capacity.memory_mib WARM=warm_vms"

enum {
    LOOK_US = 500000
};

static int await_empty(const char *path, json_t **node, struct error *err) {
    struct path said = {0};
    for (int64_t left; (left = json_member_int(json_object_get(*node, "usage"), "sandboxes")) > 0;) {
        const char *obstacle = json_member_text(*node, "drain_obstacle"),
                   *state = json_member_text(*node, "state");
        if (!streq(json_member_text(*node, "mode"), "draining") || streq(state, "lost"))
            return error_set(err, -ECANCELED, "the node is now %s and %s", state,
                             json_member_text(*node, "mode"));
        struct path news =
            path_of("%jd left on the node%s%s", (intmax_t)left, *obstacle ? "; " : "", obstacle);
        if (!streq(news.text, said.text))
            cli_note("%s", news.text);
        said = news;
        (void)usleep(LOOK_US);
        json_decref(TAKE(*node));
        if (api("GET", path, NULL, node, err) < 0)
            return err->code;
    }
    return 0;
}

static int run(const struct arguments *arguments, struct error *err) {
    const struct strings *words = &arguments->words;
    const char *verb = words->items[0], *id = words->items[1];
    bool sets_mode = streq(verb, "cordon") || streq(verb, "uncordon") || streq(verb, "drain");
    if (id ? !sets_mode && !streq(verb, "inspect") && !streq(verb, "rm") : !streq(verb, "ls"))
        return refuse_usage(arguments, err);
    if (id && !node_id_valid(id))
        return error_set(err, -ENOENT, "there is no node with the id \"%s\"", id);
    struct path path = path_of("/v1/nodes/%s", id ?: "");
    AUTO_JSON json_t *result = NULL;
    if ((!id         ? api_list("/v1/nodes?", &result, err)
         : sets_mode ? api("POST", PATH("%s:%s", path.text, verb), NULL, &result, err)
                     : api(streq(verb, "rm") ? "DELETE" : "GET", path.text, NULL, &result, err)) < 0 ||
        (streq(verb, "drain") && !option(arguments, "detach") && await_empty(path.text, &result, err) < 0))
        return err->code;
    if (streq(verb, "inspect"))
        print_json(result);
    else
        print_listing(arguments, result, COLUMNS);
    return 0;
}

const struct command command_node = {
    .name = "node",
    .usage = "ls | inspect NODE | cordon NODE | uncordon NODE | drain [--detach] NODE | rm NODE",
    .summary = "List the nodes, keep new sandboxes off one, or move its sandboxes away",
    .options = {{"detach", 'd', NULL, "Do not wait until the node is empty"}, OPTION_JSON},
    .min_words = 1,
    .max_words = 2,
    .run = run,
};
