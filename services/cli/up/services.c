#include "services.h"

#include <signal.h>

#include "nats.h"
#include "postgres.h"
#include "settings/settings.h"
#include "storage.h"

int services_configure(const struct stack *stack, struct error *err) {
    char node_uid[24], jail_uid[24];
    FORMAT(node_uid, "%u", stack_uid(stack, USER_NODE));
    FORMAT(jail_uid, "%u", stack_uid(stack, USER_FIRST_JAIL));
    struct path pool = path_of("%s/pool", stack->dir.text), kernel = path_of("%s/kernel", stack->dir.text),
                objects = path_of("%s/objects", stack->dir.text),
                socket = path_of("%s/run/priv.sock", stack->dir.text);
    /* Those without a value differ from service to service. */
    const char *const managed[][2] = {
        {"node.pool_dir", pool.text},
        {"node.kernel_dir", kernel.text},
        {"volume.store", objects.text},
        {"priv.socket", socket.text},
        {"priv.cgroup", stack->id.text},
        {"priv.node_uid", node_uid},
        {"priv.jail_uid_base", jail_uid},
        {"bus.url"},
        {"bus.creds"},
        {"database.url"},
    };
    for (size_t i = 0; i < COUNT(managed); i++) {
        if (setting_given(managed[i][0]))
            return error_set(err, -EINVAL, "`berth up` chooses %s itself; remove that setting",
                             managed[i][0]);
        if (managed[i][1] && settings_set(managed[i][0], managed[i][1], err) < 0)
            return err->code;
    }
    return 0;
}

int services_describe(struct stack *stack, struct child children[SERVICE_COUNT], struct error *err) {
    static const struct {
        const char *name;
        enum stack_user user;
        bool uses_database;
    } OURS[] = {{"edge", USER_EDGE, true},
                {"scheduler", USER_SCHEDULER, true},
                {"node", USER_NODE},
                {"volume", USER_VOLUME},
                {"priv"}};

    struct child *nats = &children[COUNT(OURS)], *postgres = nats + 1;
    _Static_assert(COUNT(OURS) + 2 == SERVICE_COUNT, "every child has a place");
    *nats = (struct child){.name = "nats", .stage = STAGE_STORES, .is_ready = nats_is_ready};
    *postgres = (struct child){
        .name = "postgres", .stage = STAGE_STORES, .is_ready = postgres_is_ready, .stop_signal = SIGINT};
    if (nats_prepare(stack, &nats->launch, err) < 0 || postgres_prepare(stack, &postgres->launch, err) < 0)
        return err->code;

    for (size_t i = 0; i < COUNT(OURS); i++) {
        bool is_root = !OURS[i].user;
        children[i] =
            (struct child){.name = OURS[i].name,
                           .stage = is_root ? STAGE_STORES : STAGE_SERVICES,
                           .launch = {.stack = stack, .uid = is_root ? 0 : stack_uid(stack, OURS[i].user)}};
        struct launch *launch = &children[i].launch;
        launch_berth_program(launch, OURS[i].name);
        if (OURS[i].uses_database)
            postgres_grant(launch, OURS[i].name);
        if (OURS[i].user == USER_EDGE)
            launch_add_setting(launch, "edge.bootstrap_key", stack->api_key.text);
        if (!is_root && nats_grant(launch, OURS[i].name, err) < 0)
            return err->code;
    }
    return 0;
}

int services_set_up_stores(const struct stack *stack, struct error *err) {
    AUTO_FREE char *digest = NULL;
    AUTO_FREE char *disk_mib = NULL;
    if (postgres_set_up(stack, err) < 0 || storage_import(stack, &digest, &disk_mib, err) < 0)
        return err->code;
    AUTO(launch_done) struct launch add = {.stack = stack, .uid = stack_uid(stack, USER_SCHEDULER)};
    launch_berth_program(&add, "scheduler");
    postgres_grant(&add, "scheduler");
    strings_add_words(&add.argv, PATH("add-template base %s %s", digest, disk_mib));
    return launch_run(&add, err);
}

int services_put_away(const struct stack *stack, struct error *err) {
    AUTO(launch_done) struct launch sweep = {.stack = stack};
    launch_berth_program(&sweep, "priv");
    strings_add(&sweep.argv, "--set=priv.cgroup=%s", stack->id.text);
    strings_add(&sweep.argv, "sweep");
    return dir_make(IN_STACK(stack, "run"), 0755, err) ?: launch_run(&sweep, err) ?: storage_close(stack, err);
}
