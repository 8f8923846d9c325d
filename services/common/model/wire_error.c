#include "model/wire_error.h"

#define BOTH(name) [BERTH__CODE__CODE_##name] = ERR_##name

static const int ERRNOS[] = {
    BOTH(INTERNAL),
    BOTH(INVALID_REQUEST),
    BOTH(UNAUTHORIZED),
    BOTH(FORBIDDEN),
    BOTH(NOT_FOUND),
    BOTH(CONFLICT),
    BOTH(FAILED_PRECONDITION),
    BOTH(CAPACITY_UNAVAILABLE),
    BOTH(RATE_LIMITED),
    BOTH(QUOTA_EXCEEDED),
    BOTH(IDEMPOTENCY_CONFLICT),
    BOTH(OPERATION_FAILED),
    BOTH(SERVICE_UNAVAILABLE),
};

Berth__Code wire_code(int code) {
    if (code == ERR_DAMAGED)
        return BERTH__CODE__CODE_OPERATION_FAILED;
    for (size_t i = 0; i < COUNT(ERRNOS); i++)
        if (ERRNOS[i] == code)
            return (Berth__Code)i;
    return BERTH__CODE__CODE_INTERNAL;
}

Berth__Code code_from_name(const char *name) {
    return MAX(pb_enum_value(&berth__code__descriptor, name), 0);
}

Berth__Error wire_error(const struct error *err) {
    Berth__Error wire = BERTH__ERROR__INIT;
    wire.code = wire_code(err->code);
    wire.message = (char *)err->message;
    wire.damaged = err->code == ERR_DAMAGED;
    return wire;
}

int error_from_wire(struct error *err, const Berth__Error *wire) {
    if (!wire)
        return error_set(err, ERR_INTERNAL, "no reason was given");
    if (wire->damaged)
        return error_set(err, ERR_DAMAGED, "%s", wire->message);
    return error_set(err, (size_t)wire->code < COUNT(ERRNOS) ? ERRNOS[wire->code] : ERR_INTERNAL, "%s",
                     wire->message);
}

int error_of_code(struct error *err, const char *code, const char *message) {
    return error_from_wire(err, &(Berth__Error){.code = code_from_name(code), .message = (char *)message});
}
