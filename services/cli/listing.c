#include "listing.h"

#include "base/fs.h"

static void add_cell(struct table *table, const json_t *value, const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    for (char *rest = copy, *key; (key = strsep(&rest, "."));)
        value = json_object_get(value, key);
    const char *text = json_string_value(value) ?: "";
    bool is_time = streq(path, "time") || strstr(path, "_at");
    table_add(table, json_is_integer(value) ? PATH("%jd", (intmax_t)json_integer_value(value))
                     : is_time && *text     ? PATH("%.19sZ", text)
                                            : text);
}

void print_listing(const struct arguments *arguments, const json_t *items, const char *columns) {
    if (option(arguments, "json")) {
        print_json(items);
        return;
    }
    AUTO(strings_done) struct strings words = {0};
    strings_add_words(&words, columns);
    struct table table = {.columns = words.count};
    for (size_t i = 0; i < words.count; i++)
        table_add(&table, PATH("%.*s", (int)strcspn(words.items[i], "="), words.items[i]));
    for (size_t row = 0; row < (json_is_array(items) ? json_array_size(items) : 1); row++)
        for (size_t i = 0; i < words.count; i++)
            add_cell(&table, json_array_get(items, row) ?: items, strchr(words.items[i], '=') + 1);
    table_print(&table);
}
