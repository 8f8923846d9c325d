#include "priv_client.h"

struct local_client priv = {"berth-priv", "priv.socket", &berth__priv__response__descriptor, .fd = -1};

void priv_call(Berth__Priv__Request *request, struct sock_fds *fds, local_fn *fn, void *ctx) {
    local_call(&priv, &request->base, fds, fn, ctx);
}

void priv_call_jail(Berth__Priv__Request__KindCase kind, const char *vm_id, local_fn *fn, void *ctx) {
    Berth__Priv__JailRef jail = BERTH__PRIV__JAIL_REF__INIT;
    jail.vm_id = (char *)vm_id;
    Berth__Priv__Request request = BERTH__PRIV__REQUEST__INIT;
    request.kind_case = kind;
    /* The kinds share a union, so this member stands for each. */
    request.inspect = &jail;
    priv_call(&request, NULL, fn, ctx);
}

void priv_launch(const struct machine_spec *spec, const struct strings *arguments, struct sock_fds *fds,
                 local_fn *fn, void *ctx) {
    Berth__Priv__Launch request = BERTH__PRIV__LAUNCH__INIT;
    request.vm_id = (char *)spec->vm_id;
    request.image = (char *)spec->image;
    request.resources = (Berth__Resources *)spec->resources;
    request.background = spec->background;
    request.arguments = arguments->items;
    request.n_arguments = arguments->count;
    priv_call(PRIV_REQUEST(LAUNCH, launch, &request), fds, fn, ctx);
}
