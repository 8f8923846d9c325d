/*
 * Settings, as listed in schemas/settings.def. They are loaded once, before any thread starts:
 * an INI file, then BERTH_SECTION_KEY variables, then "section.key=value" overrides. Each value
 * is checked as it is set, so reading one cannot fail.
 */
#pragma once

#include "base/text.h"

/* Without `file`: $BERTH_CONFIG, or /etc/berth/berth.ini if that exists. */
int settings_load(const char *file, const struct strings *overrides, struct error *err);
int settings_set(const char *key, const char *value, struct error *err);
void setting_unset(const char *key);
/* Sets *key to the key that `name` is in any letter case. It lasts for ever. */
int setting_find_key(const char *name, const char **key, struct error *err);
/* The same for a "section.key=value" of --set. *value points into it. */
int setting_split(const char *assignment, const char **key, const char **value, struct error *err);

const char *setting_text(const char *key);
int64_t setting_int(const char *key);
double setting_number(const char *key);
bool setting_bool(const char *key);
/* Whether anything has replaced the default. */
bool setting_given(const char *key);
/* The text of the file that the setting names, which must not be blank; nothing if it names none. */
int setting_read_file(const char *key, struct bytes *out, struct error *err);

/* "BERTH_SECTION_KEY=value", for the caller to free. */
char *setting_as_variable(const char *key, const char *value);
/* Adds that for each setting that has been given. */
void settings_export(struct strings *environment);
