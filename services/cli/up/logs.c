/* berth logs: the logs of a stack's services, merged by time. */
#include "commands.h"
#include "stack.h"

enum {
    DEFAULT_LINES = 100,
    LINES_MAX = 1000000,
    LINE_BYTES_MAX = 16384,
    FOLLOW_US = 200000,
    /* Down to the millisecond. */
    TIME_DIGITS = 17
};

static const char *const NAMES[] = {"up",     "edge",    "scheduler", "credential", "node",
                                    "volume", "gateway", "priv",      "nats",       "postgres"};

struct source {
    const char *name;
    struct path path;
    FILE *file;
    /* It is still in the older copy. */
    bool is_old;
    /* Its next line, or empty; and that line's time. One without a time has that of the line before. */
    char line[LINE_BYTES_MAX], time[TIME_DIGITS + 4];
};

/* Ours, PostgreSQL's and NATS's all have the date and time first, in UTC; NATS's after its pid. */
static void read_time(struct source *source) {
    const char *at = skip_prefix(source->line, "{\"time\":\"") ?: source->line;
    char digits[sizeof source->time] = "";
    if (*at == '[')
        at += strcspn(at, " ") + !!strchr(at, ' ');
    for (size_t count = 0; *at && strchr(DIGITS "-/:.T ", *at) && count < sizeof digits - 1; at++)
        if (strchr(DIGITS, *at))
            digits[count++] = *at;
    if (strlen(digits) >= TIME_DIGITS)
        FORMAT(source->time, "%s", digits);
}

static void advance(struct source *source) {
    source->line[0] = '\0';
    while (!source->file || !fgets(source->line, sizeof source->line, source->file)) {
        struct stat status;
        if (source->file && !source->is_old) {
            /* A log that has grown too long is emptied in place. */
            if (fstat(fileno(source->file), &status) == 0 && status.st_size < ftello(source->file))
                (void)fseeko(source->file, 0, SEEK_SET);
            clearerr(source->file);
            return;
        }
        if (source->file)
            (void)fclose(source->file);
        source->is_old = false;
        if (!(source->file = fopen(source->path.text, "re")))
            return;
    }
    read_time(source);
}

/* The oldest line that the sources have, for the caller to free; or NULL. */
static char *next_line(struct source *sources, size_t count) {
    struct source *oldest = NULL;
    for (struct source *source = sources; source < sources + count; source++)
        if (*source->line && (!oldest || strcmp(source->time, oldest->time) < 0))
            oldest = source;
    if (!oldest)
        return NULL;
    AUTO_FREE char *safe = text_printable(text_trim(oldest->line));
    /* Only those of Berth's services name their source. */
    bool is_named = *safe == '{' || strstr(safe, PATH(" %s", oldest->name));
    advance(oldest);
    return xasprintf("%s%s%s", is_named ? "" : oldest->name, is_named ? "" : ": ", safe);
}

static void print_last(struct source *sources, size_t count, const char *wanted, size_t limit) {
    AUTO_FREE char **ring = xcalloc(limit + 1, sizeof *ring);
    size_t total = 0;
    for (char *line; (line = next_line(sources, count)); free(line)) {
        if (!strstr(line, wanted))
            continue;
        char **slot = &ring[total++ % (limit + 1)];
        line = TAKE_AS(*slot, line);
    }
    for (size_t at = total - MIN(total, limit + 1); at < total; at++) {
        AUTO_FREE char *line = ring[at % (limit + 1)];
        if (total - at <= limit)
            puts(line);
    }
}

static int choose(const struct strings *words, const struct stack *stack, struct source *sources,
                  size_t *count, struct error *err) {
    unsigned chosen = words->count ? 0 : ~0U;
    for (size_t word = 0; word < words->count; word++) {
        size_t nearest = 0;
        for (size_t i = 0; i < COUNT(NAMES); i++)
            nearest = text_distance(words->items[word], NAMES[i]) <
                              text_distance(words->items[word], NAMES[nearest])
                          ? i
                          : nearest;
        if (!streq(words->items[word], NAMES[nearest]))
            return error_set(err, -EINVAL, "there is no service \"%s\"; the nearest is %s",
                             words->items[word], NAMES[nearest]);
        chosen |= 1U << nearest;
    }
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        if (!(chosen & 1U << i))
            continue;
        struct source *source = &sources[(*count)++];
        *source =
            (struct source){NAMES[i], path_of("%s/log/%s.log", stack->dir.text, NAMES[i]), .is_old = true};
        source->file = fopen(PATH("%s.1", source->path.text), "re");
    }
    return 0;
}

static int logs(const struct arguments *arguments, struct error *err) {
    static struct source sources[COUNT(NAMES)];
    struct stack stack;
    size_t count = 0;
    int64_t limit = DEFAULT_LINES;
    if (option(arguments, "lines") && !text_to_int(option(arguments, "lines"), 0, LINES_MAX, &limit))
        return error_set(err, -EINVAL, "--lines takes a number from 0 to %d", LINES_MAX);
    if (stack_locate(&stack, option(arguments, "dir"), err) < 0 || stack_load(&stack, err) < 0 ||
        choose(&arguments->words, &stack, sources, &count, err) < 0)
        return err->code;
    const char *wanted = option(arguments, "grep") ?: "";
    for (size_t most = limit;; most = LINES_MAX) {
        for (size_t i = 0; i < count; i++)
            advance(&sources[i]);
        print_last(sources, count, wanted, most);
        if (!option(arguments, "follow") || fflush(stdout) != 0)
            return 0;
        (void)usleep(FOLLOW_US);
    }
}

const struct command command_logs = {
    .name = "logs",
    .usage = "[OPTION]... [SERVICE]...",
    .summary = "Show the logs of the services on this machine, merged by time",
    .options = {OPTION_DIR,
                {"lines", 'n', "COUNT", "Only the last so many (100)"},
                {"grep", 'g', "TEXT", "Only lines with this, such as a request's or a sandbox's id"},
                {"follow", 'f', NULL, "Go on with new lines"}},
    .max_words = COUNT(NAMES),
    .run = logs,
};
