/*
 * Creates a sandbox, runs a command in it and deletes it, on the bus alone.
 *
 *   eval "$(sudo berth env)"; build/examples/rollout org_default prj_default python3 -c 'print(6*7)'
 */
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "bus.pb-c.h"

static natsConnection *bus;
static natsSubscription *events;
static char *organization, *project;

static _Noreturn void die(const char *why) {
    (void)fprintf(stderr, "rollout: %s\n", why);
    exit(125);
}

static void check(natsStatus status) {
    if (status != NATS_OK)
        die(natsStatus_GetText(status));
}

/* Publishes the command, and returns the event with which its operation has succeeded. */
static Berth__Event *perform(Berth__Command command) {
    char id[32], subject[128];
    unsigned long long random = 0;
    (void)!getrandom(&random, sizeof random, 0);
    (void)snprintf(id, sizeof id, "op_%016llx", random);
    (void)snprintf(subject, sizeof subject, "berth.v1.command.%s", organization);
    command.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__command__descriptor);
    command.id = id;
    command.project_id = project;
    command.accept_by = (time(NULL) + 60) * 1000000;
    uint8_t *packed = malloc(berth__command__get_packed_size(&command));
    check(natsConnection_Publish(bus, subject, packed, (int)berth__command__pack(&command, packed)));
    free(packed);

    for (;;) {
        natsMsg *message = NULL;
        check(natsSubscription_NextMsg(&message, events, 600000));
        Berth__Event *event = berth__event__unpack(NULL, natsMsg_GetDataLength(message),
                                                   (const uint8_t *)natsMsg_GetData(message));
        natsMsg_Destroy(message);
        if (!event)
            continue;
        if (event->refusal && strcmp(event->command_id, id) == 0)
            die(event->refusal->message);
        const Berth__Operation *operation = event->operation;
        if (operation && strcmp(operation->id, id) == 0 && operation->completed_at) {
            if (operation->error)
                die(operation->error->message);
            return event;
        }
        berth__event__free_unpacked(event, NULL);
    }
}

int main(int argc, char **argv) {
    enum {
        WORDS_MAX = 64
    };
    if (argc < 4 || argc > 3 + WORDS_MAX)
        die("usage: rollout ORGANIZATION_ID PROJECT_ID PROGRAM [ARGUMENT]...");
    organization = argv[1];
    project = argv[2];
    char subject[128];
    (void)snprintf(subject, sizeof subject, "berth.v1.event.%s.*", organization);
    natsOptions *options = NULL;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, getenv("BERTH_NATS_URL")));
    check(natsOptions_SetUserCredentialsFromFiles(options, getenv("BERTH_NATS_CREDS"), NULL));
    check(natsConnection_Connect(&bus, options));
    check(natsConnection_SubscribeSync(&events, bus, subject));

    /* The ttl deletes it if this program does not get to. */
    Berth__Policy policy = BERTH__POLICY__INIT;
    policy.ttl_ms = 3600000;
    Berth__CreateSandbox create = BERTH__CREATE_SANDBOX__INIT;
    create.policy = &policy;
    create.queue_timeout_ms = 300000;
    Berth__Event *created =
        perform((Berth__Command){.action_case = BERTH__COMMAND__ACTION_CREATE, .create = &create});

    ProtobufCBinaryData words[WORDS_MAX];
    Berth__ExecCommand exec = BERTH__EXEC_COMMAND__INIT;
    exec.sandbox_id = created->sandbox_id;
    exec.command = words;
    for (char **word = argv + 3; *word; word++)
        words[exec.n_command++] = (ProtobufCBinaryData){strlen(*word), (uint8_t *)*word};
    const Berth__ExecResult *result =
        perform((Berth__Command){.action_case = BERTH__COMMAND__ACTION_EXEC, .exec = &exec})
            ->operation->exec_result;
    (void)fwrite(result->stdout.data, 1, result->stdout.len, stdout);
    (void)fwrite(result->stderr.data, 1, result->stderr.len, stderr);

    Berth__DeleteSandbox delete = BERTH__DELETE_SANDBOX__INIT;
    delete.sandbox_id = created->sandbox_id;
    (void)perform((Berth__Command){.action_case = BERTH__COMMAND__ACTION_DELETE, .delete_ = &delete});
    return (int)result->exit_code;
}
