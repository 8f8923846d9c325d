/*
 * What the worker knows of its sandbox's credentials, and the values that it holds for a few seconds.
 *
 * The two that can wait return 1 when ready; 0 if they have asked, after which every connection is pumped; or
 * fail.
 */
#pragma once

#include "connection.h"
#include "model/credential.h"

enum {
    SECRET_FORMS = 4
};

/* It is wiped with its last reference. */
struct secret {
    size_t references;
    char *credential_id;
    /* What goes into a header; and into a query or a form, and into a JSON string. */
    char *for_header, *for_url, *for_json;
    /* The value, and what the gateway itself makes of it. All differ. */
    struct bytes forms[SECRET_FORMS];
    size_t form_count;
};
void secret_unref(struct secret *secret);

/* Bindings that are only old serve while berth-credential is away: they say which requests must fail. */
int leases_bindings(const Berth__Bindings **out, struct error *err);
/* Whether the sandbox still has that credential, as far as is known. */
bool leases_binds(const char *credential_id);

int lease_ready(const Berth__Binding *binding, const struct host *host, struct error *err);
/* Of one that is ready. Counts a request, and gives a reference. */
struct secret *lease_take(const Berth__Binding *binding, const struct host *host);

/* Something has changed: no value is used again, and requests wait for new bindings. */
task_fn leases_forget;
