/* events. */
#include "client/events.h"
#include "base/fs.h"
#include "commands.h"

static void print_for_people(const json_t *event) {
    const json_t *operation = json_object_get(event, "operation"), *detail = json_object_get(event, "detail");
    const char *note = json_string_value(json_object_get(detail, "cause") ?: json_object_get(detail, "lost")
                                         ?: json_object_get(operation, "terminal_error"));
    AUTO_FREE char *line = xasprintf("%.19sZ  %s  %-15s  %-10s  %s %s%s%s%s", json_member_text(event, "time"),
                                     json_member_text(event, "sandbox_id"), json_member_text(event, "type"),
                                     json_member_text(event, "state"), json_member_text(operation, "kind"),
                                     json_member_text(operation, "state"), note ? ": " : "",
                                     json_object_get(detail, "lost") ? "lost " : "", note ?: "");
    AUTO_FREE char *safe = text_printable(line);
    puts(safe);
}

static int print(void *arguments, const json_t *event, struct error *err) {
    AUTO_FREE char *text = json_line(event);
    if (option(arguments, "json"))
        puts(text);
    else
        print_for_people(event);
    return fflush(stdout) == 0 ? 0 : EVENTS_ENOUGH;
}

static int follow(const struct arguments *arguments, struct error *err) {
    struct id id = {0};
    const char *after = option(arguments, "after") ?: "";
    if (!text_is(after, DIGITS, 0, 18))
        return error_set(err, -EINVAL, "--after takes an event's id, or 0");
    if (arguments->words.count && sandbox_resolve(arguments->words.items[0], &id, err) < 0)
        return err->code;
    struct path path = path_of("/v1%s%s/events%s%s", *id.text ? "/sandboxes/" : "", id.text,
                               *after ? "?last_event_id=" : "", after);
    int r = events_follow(path.text, print, (void *)arguments, err);
    return MIN(r, 0);
}

const struct command command_events = {
    .name = "events",
    .usage = "[OPTION]... [SANDBOX]",
    .summary = "Follow the project's lifecycle events, or one sandbox's from its start",
    .options = {{"after", 0, "ID", "Begin after this event; 0 is the oldest that is kept"},
                {"json", 0, NULL, "Print a line of JSON for each"}},
    .max_words = 1,
    .run = follow,
};
