#include "server.h"

#include "base/log.h"
#include "model/wire_error.h"
#include "network.h"
#include "network/check.h"
#include "pool/pool.h"
#include "service/local.h"
#include "settings/settings.h"

static void on_done(void *ticket) {
    local_finish(ticket, NULL);
}

static void attach(const Berth__Gateway__Attach *asked, struct sock_fds *fds, struct local_ticket *ticket) {
    static const Berth__NetworkPolicy NOTHING = BERTH__NETWORK_POLICY__INIT;
    struct network *network = network_find(asked->vm_id);
    if (!network && fds->count != 2) {
        Berth__Gateway__Response response = BERTH__GATEWAY__RESPONSE__INIT;
        response.needs_sockets = true;
        local_answer(ticket, &response.base, NULL);
        return;
    }
    network = network ?: network_add(asked->vm_id, asked->sandbox_id, fds);
    network->epoch = ticket->epoch;
    struct error err;
    bool usable = network_policy_check(asked->policy, &err) == 0;
    if (!usable)
        log_error("%s: its policy cannot be loaded, so nothing is allowed: %s", asked->sandbox_id,
                  err.message);
    network_set_policy(network, usable ? asked->policy : &NOTHING, on_done, ticket);
}

static int dispatch_node(const ProtobufCMessage *message, struct sock_fds *fds, struct local_ticket *ticket,
                         struct error *err) {
    const Berth__Gateway__Request *request = (const Berth__Gateway__Request *)message;
    switch (request->kind_case) {
    case BERTH__GATEWAY__REQUEST__KIND_ATTACH:
        if (!id_valid(request->attach->vm_id, VM_ID_PREFIX) || !id_valid(request->attach->sandbox_id, "sbx_"))
            return error_set(err, -EINVAL, "an id is malformed");
        attach(request->attach, fds, ticket);
        return 0;
    case BERTH__GATEWAY__REQUEST__KIND_DETACH:
        if (network_find(request->detach))
            network_remove(network_find(request->detach));
        break;
    case BERTH__GATEWAY__REQUEST__KIND_SETTLE:
        networks_remove_others(ticket->epoch);
        break;
    default:
        return error_set(err, -EINVAL, "unknown request");
    }
    on_done(ticket);
    return 0;
}

int server_start(struct error *err) {
    return local_serve(setting_text("gateway.socket"), &berth__gateway__request__descriptor, dispatch_node,
                       err);
}
