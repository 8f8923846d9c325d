#include "generate.h"

#define EACH_COMMAND(command)                                                                                \
    for (const struct command *const *at = COMMANDS, *command; (command = *at); at++)
#define EACH_OPTION(each, command)                                                                           \
    for (const struct cli_option *each = (command)->options; (each)->name; (each)++)

static void put_roff(const char *text) {
    for (; *text; text++)
        printf(*text == '-' ? "\\%c" : "%c", *text);
}

static void print_manual(void) {
    puts(".TH BERTH 1 \"\" \"Berth " BERTH_VERSION
         "\"\n.ad l\n.nh\n.SH NAME\nberth \\- give each task its own microVM\n"
         ".SH SYNOPSIS\n.B berth\n.I COMMAND\n[\\fIOPTION\\fR]...\n.SH DESCRIPTION\n"
         "The client of Berth's API, and the supervisor of a stack on one machine.\n"
         "A SANDBOX is a name, an id, or sbx_ and at least four more characters of an id.\n"
         "A SNAPSHOT is the same, with a label and snap_.\n.SH COMMANDS");
    EACH_COMMAND(command) {
        printf(".SS %s\n\\fBberth %s\\fR ", command->name, command->name);
        put_roff(command->usage);
        printf("\n.PP\n%s.\n", command->summary);
        EACH_OPTION(each, command) {
            printf(each->letter ? ".TP\n\\fB\\-%c\\fR, " : ".TP\n", each->letter);
            printf("\\fB\\-\\-");
            put_roff(each->name);
            printf("\\fR %s\n\\&", each->value ?: "");
            put_roff(each->help);
            (void)putchar('\n');
        }
    }
    puts(
        ".SH ENVIRONMENT\n.TP\n.BR BERTH_URL \", \" BERTH_API_KEY\nWhere the API is, and the key for it. \\fBberth env\\fR prints them.\n"
        ".TP\n.B BERTH_CA_FILE\nA private root certificate for it.\n.TP\n.B BERTH_DIR\nThe stack's directory.\n"
        ".SH FILES\n.TP\n.I /etc/berth/berth.ini\nThe settings.\n.TP\n.I /var/lib/berth\nThe stack.\n.TP\n.I /usr/share/doc/berth\nThe manual.\n"
        ".SH EXIT STATUS\n1 for a failure, and 2 for wrong usage. \\fBrun\\fR, \\fBexec\\fR and \\fBshell\\fR exit with the command's code, or 125.");
}

/* They begin the alternatives of its usage, which have "|" between them. */
static void print_subcommands(const char *usage) {
    for (bool begins = true; *usage; usage += strcspn(usage, " |"), usage += strspn(usage, " |")) {
        size_t length = strcspn(usage, " |");
        if (begins && strspn(usage, LOWER "-") == length && *usage != '-')
            printf("%.*s ", (int)length, usage);
        begins = (begins && usage[length] == '|') || skip_prefix(usage + length, " | ");
    }
}

static void print_completion(void) {
    puts(
        "_berth() {\n    local word=${COMP_WORDS[COMP_CWORD]} verbs= options= words=\n    case ${COMP_WORDS[1]} in");
    EACH_COMMAND(command) {
        printf("    %s) verbs='", command->name);
        print_subcommands(command->usage);
        printf("' options='");
        EACH_OPTION(each, command)
        printf("--%s ", each->name);
        puts("' ;;");
    }
    printf("    esac\n    if ((COMP_CWORD == 1)); then\n        words='");
    EACH_COMMAND(command)
    printf("%s ", command->name);
    puts(
        "help'\n    elif [[ $word == -* ]]; then\n        words=\"$options --help\"\n    elif ((COMP_CWORD == 2)); then\n        words=$verbs\n    fi\n"
        "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\ncomplete -o default -F _berth berth");
}

static void print_settings(void) {
    static const struct {
        const char *key, *fallback, *help;
    } SETTINGS[] = {
#define SETTING(key, type, fallback, min, max, help) {key, fallback, help},
#include "settings.def"
#undef SETTING
    };
    puts("# Berth's settings, each at its default. Remove the \";\" of one to change it.\n"
         "# `berth up` chooses the paths, the user ids, bus.url, bus.creds and database.url itself.");
    for (size_t i = 0; i < COUNT(SETTINGS); i++) {
        const char *key = SETTINGS[i].key, *fallback = SETTINGS[i].fallback;
        int section = (int)strcspn(key, "."), first = (int)strcspn(fallback, "|");
        if (i == 0 || strncmp(key, SETTINGS[i - 1].key, section + 1) != 0)
            printf("\n[%.*s]\n", section, key);
        printf("# %s%s%s\n;%s =%s%.*s\n", SETTINGS[i].help, fallback[first] ? " One of " : "",
               fallback[first] ? fallback : "", key + section + 1, first ? " " : "", first, fallback);
    }
}

static int generate(const struct arguments *arguments, struct error *err) {
    const char *what = arguments->words.items[0];
    if (streq(what, "man"))
        print_manual();
    else if (streq(what, "bash"))
        print_completion();
    else if (streq(what, "settings"))
        print_settings();
    else
        return refuse_usage(arguments, err);
    return 0;
}

const struct command command_generate = {
    .name = "generate",
    .usage = "man | bash | settings",
    .summary = "Print the manual page, completion for bash, or an example settings file",
    .min_words = 1,
    .max_words = 1,
    .run = generate,
};
