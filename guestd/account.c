#include "account.h"

#include <grp.h>
#include <pwd.h>

#include "base/fs.h"
#include "base/text.h"
#include "model/wire_error.h"

DEFINE_CLEANUP(FILE, fclose)

/* Read whole first, so that a FIFO or a device in the file's place cannot hang guestd. */
static FILE *open_table(const char *path, struct bytes *content) {
    struct error ignored;
    return file_read(path, 4 * MIB, content, &ignored) == 0 && content->size
               ? fmemopen(content->data, content->size, "r")
               : NULL;
}

static bool find_entry(const char *name, int64_t uid, struct account *account) {
    AUTO_BYTES struct bytes content = {0};
    AUTO(fclose_at) FILE *table = open_table("/etc/passwd", &content);
    char buffer[4096];
    for (struct passwd entry, *found;
         table && fgetpwent_r(table, &entry, buffer, sizeof buffer, &found) == 0;) {
        if (uid >= 0 ? entry.pw_uid != uid : !streq(entry.pw_name, name))
            continue;
        account->uid = entry.pw_uid;
        account->gid = entry.pw_gid;
        FORMAT(account->name, "%s", entry.pw_name);
        FORMAT(account->home, "%s", entry.pw_dir && *entry.pw_dir == '/' ? entry.pw_dir : "/");
        FORMAT(account->shell, "%s", entry.pw_shell && *entry.pw_shell ? entry.pw_shell : "/bin/sh");
        return true;
    }
    return false;
}

/* False if `primary` is a name that no group has. */
static bool find_groups(struct account *account, const char *primary) {
    int64_t gid = account->gid;
    bool known = !*primary || text_to_int(primary, 0, INT32_MAX, &gid);
    account->gid = account->groups[account->group_count++] = gid;
    if (known && *primary)
        return true;
    AUTO_BYTES struct bytes content = {0};
    AUTO(fclose_at) FILE *table = open_table("/etc/group", &content);
    char buffer[16384];
    for (struct group entry, *found;
         table && fgetgrent_r(table, &entry, buffer, sizeof buffer, &found) == 0;) {
        if (*primary && streq(entry.gr_name, primary)) {
            account->gid = account->groups[0] = entry.gr_gid;
            return true;
        }
        for (char **member = entry.gr_mem; known && entry.gr_gid != account->gid && *member; member++)
            if (streq(*member, account->name) && account->group_count < COUNT(account->groups))
                account->groups[account->group_count++] = entry.gr_gid;
    }
    return known;
}

int account_find(const char *user_and_group, struct account *out, struct error *err) {
    AUTO_FREE char *user = xmemdup(user_and_group, strcspn(user_and_group, ":"));
    const char *group = (strchr(user_and_group, ':') ?: ":") + 1;
    int64_t uid = -1;
    if (!*user || streq(user, "root"))
        uid = 0;
    else
        (void)text_to_int(user, 0, INT32_MAX, &uid);

    struct account account = {.uid = uid, .home = "/", .shell = "/bin/sh"};
    FORMAT(account.name, "%s", uid == 0 ? "root" : user);
    if (!find_entry(user, uid, &account) && uid < 0)
        return error_set(err, -EINVAL, "user \"%.64s\" does not exist in the sandbox", user);
    if (!find_groups(&account, group))
        return error_set(err, -EINVAL, "group \"%.64s\" does not exist in the sandbox", group);
    *out = account;
    return 0;
}

int account_find_for_e2b(const char *user_and_group, struct account *out, struct error *err) {
    if ((*user_and_group || account_find("user", out, err) < 0) && account_find(user_and_group, out, err) < 0)
        return err->code = ERR_UNAUTHORIZED;
    out->expands_tilde = true;
    return 0;
}

struct owner_name account_name(uid_t uid) {
    struct account account;
    struct owner_name name;
    FORMAT(name.text, "%s", find_entry("", uid, &account) ? account.name : PATH("%u", uid));
    return name;
}

struct owner_name group_name(gid_t gid) {
    AUTO_BYTES struct bytes content = {0};
    AUTO(fclose_at) FILE *table = open_table("/etc/group", &content);
    char buffer[16384];
    struct group entry, *found = NULL;
    while (table && fgetgrent_r(table, &entry, buffer, sizeof buffer, &found) == 0 && entry.gr_gid != gid)
        continue;
    struct owner_name name;
    FORMAT(name.text, "%s", found ? found->gr_name : PATH("%u", gid));
    return name;
}

char *account_path(const struct account *account, const char *path) {
    if (account->expands_tilde && (streq(path, "~") || skip_prefix(path, "~/")))
        return xasprintf("%s%s", account->home, path + 1);
    return *path == '/' ? xstrdup(path)
                        : xasprintf("%s%s%s", account->home, streq(account->home, "/") ? "" : "/", path);
}
