#include "errands.h"

#include <utlist.h>

#include "base/text.h"
#include "model/wire_error.h"
#include "worker/ask.h"

void *errand_new(struct network *network, const Berth__Gateway__Ask *ask, size_t size) {
    struct errand *errand = xcalloc(1, size);
    *errand = (struct errand){network, ask->serial};
    DL_APPEND(network->errands, errand);
    return errand;
}

void errands_abandon(struct network *network) {
    for (struct errand *errand = TAKE(network->errands); errand; errand = errand->next)
        errand->network = NULL;
}

void errand_finish(struct errand *errand, Berth__Gateway__Answer answer, int fd, const struct error *err) {
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    answer.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__gateway__answer__descriptor);
    answer.error = err ? &reason : NULL;
    Berth__Gateway__Tell tell = BERTH__GATEWAY__TELL__INIT;
    tell.serial = errand->serial;
    tell.kind_case = BERTH__GATEWAY__TELL__KIND_ANSWER;
    tell.answer = &answer;
    if (errand->network) {
        DL_DELETE(errand->network->errands, errand);
        network_tell(errand->network, &tell, fd);
    }
    free(errand);
}

static bool serve_refused(struct network *network, const Berth__Gateway__Ask *ask) {
    const Berth__Decision *decision = ask->refused;
    struct host host;
    if (!host_parse(decision->host, strlen(decision->host), &host) || decision->port > UINT16_MAX)
        return false;
    AUTO_FREE char *reason = text_printable(decision->reason);
    decision_record(&network->budget, network->sandbox_id.text, host.text, (int)decision->port, false,
                    reason);
    return true;
}

bool errand_start(struct network *network, const Berth__Gateway__Ask *ask) {
    static errand_fn *const SERVERS[] = {
        [BERTH__GATEWAY__ASK__KIND_LOOK_UP] = serve_look_up,
        [BERTH__GATEWAY__ASK__KIND_RECORDS] = serve_records,
        [BERTH__GATEWAY__ASK__KIND_DIAL] = serve_dial,
        [BERTH__GATEWAY__ASK__KIND_CERTIFY] = serve_certify,
        [BERTH__GATEWAY__ASK__KIND_BINDINGS] = serve_bindings,
        [BERTH__GATEWAY__ASK__KIND_LEASE] = serve_lease,
        [BERTH__GATEWAY__ASK__KIND_REFUSED] = serve_refused,
    };
    const struct errand *errand;
    size_t count;
    DL_COUNT(network->errands, errand, count);
    return (count < ASKS_MAX || ask->kind_case == BERTH__GATEWAY__ASK__KIND_REFUSED) &&
           (size_t)ask->kind_case < COUNT(SERVERS) && SERVERS[ask->kind_case] &&
           SERVERS[ask->kind_case](network, ask);
}
