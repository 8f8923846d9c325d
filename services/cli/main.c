/* berth: the client, and the supervisor of a stack on one machine. */
#include <signal.h>
#include <unistd.h>

#include "cli.h"
#include "commands.h"
#include "generate.h"
#include "up/commands.h"

const struct command *const COMMANDS[] = {
    &command_run,
    &command_create,
    &command_ls,
    &command_inspect,
    &command_exec,
    &command_shell,
    &command_ps,
    &command_stats,
    &command_cp,
    &command_port,
    &command_port_forward,
    &command_pause,
    &command_suspend,
    &command_stop,
    &command_wake,
    &command_fork,
    &command_snapshot,
    &command_snapshots,
    &command_rollback,
    &command_update,
    &command_template,
    &command_network,
    &command_credential,
    &command_encryption_key,
    &command_events,
    &command_rm,
    &command_up,
    &command_down,
    &command_status,
    &command_env,
    &command_doctor,
    &command_node,
    &command_org,
    &command_project,
    &command_key,
    &command_audit,
    &command_store,
    &command_cluster,
    &command_logs,
    &command_generate,
    NULL,
};

static void print_overview(FILE *to) {
    (void)fputs("Berth gives each task its own microVM.\n\nusage: berth COMMAND [OPTION]...\n\n", to);
    for (size_t i = 0; COMMANDS[i]; i++)
        (void)fprintf(to, "  %-16s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    (void)fputs(
        "\nSee `berth COMMAND --help`. A SANDBOX is a name, an id, or the id's start, as in sbx_7f3k.\n"
        "A SNAPSHOT is a label, an id, or the id's start, as in snap_7f3k.\n",
        to);
}

int main(int argc, char **argv) {
    (void)signal(SIGPIPE, SIG_IGN);
    client_options.progress = isatty(STDERR_FILENO) ? cli_note : NULL;
    bool help = argc > 1 && (streq(argv[1], "help") || streq(argv[1], "--help") || streq(argv[1], "-h"));
    if (argc < 2 || (help && argc == 2)) {
        print_overview(help ? stdout : stderr);
        return help ? 0 : EXIT_USAGE;
    }
    if (streq(argv[1], "--version") || streq(argv[1], "version"))
        return puts("berth " BERTH_VERSION) < 0;

    const char *name = argv[1 + help];
    const struct command *nearest = &command_run;
    for (size_t i = 0; COMMANDS[i]; i++)
        if (text_distance(name, COMMANDS[i]->name) < text_distance(name, nearest->name))
            nearest = COMMANDS[i];
    if (!streq(name, nearest->name)) {
        cli_note("there is no command \"%s\"; the nearest is `berth %s`", name, nearest->name);
        return EXIT_USAGE;
    }
    return help ? cli_run(nearest, 1, (char *[]){"--help", NULL}) : cli_run(nearest, argc - 2, argv + 2);
}
