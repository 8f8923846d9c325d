/*
 * Errors as they cross processes. Each code of the API has an errno, so one `struct error`
 * serves from a guest's system call to the HTTP answer.
 */
#pragma once

#include "base/pb.h"
#include "common.pb-c.h"

#define ERR_INVALID_REQUEST (-EINVAL)
#define ERR_UNAUTHORIZED (-EKEYREJECTED)
#define ERR_FORBIDDEN (-EACCES)
#define ERR_NOT_FOUND (-ENOENT)
#define ERR_CONFLICT (-EEXIST)
#define ERR_FAILED_PRECONDITION (-EBADFD)
#define ERR_CAPACITY_UNAVAILABLE (-EUSERS)
#define ERR_RATE_LIMITED (-EBUSY)
#define ERR_QUOTA_EXCEEDED (-EDQUOT)
#define ERR_IDEMPOTENCY_CONFLICT (-ENOTUNIQ)
#define ERR_OPERATION_FAILED (-ECANCELED)
#define ERR_SERVICE_UNAVAILABLE (-EAGAIN)
#define ERR_INTERNAL (-EIO)
/* It has the code of ERR_OPERATION_FAILED; see Error in common.proto. */
#define ERR_DAMAGED (-EUCLEAN)

/* "ok", or the name of that result's code. */
#define RESULT_NAME(result) ((result) < 0 ? CODE_NAME(wire_code(result)) : "ok")
#define CODE_NAME(code) (pb_enum_name(&berth__code__descriptor, code).text)

/* Any errno that is not listed above is CODE_INTERNAL. */
Berth__Code wire_code(int code);
/* So is any name that no code has. */
Berth__Code code_from_name(const char *name);
/* Borrows the message. */
Berth__Error wire_error(const struct error *err);
/* Returns the code, as error_set() does. */
int error_from_wire(struct error *err, const Berth__Error *wire);
/* The same, from a code's name. */
int error_of_code(struct error *err, const char *code, const char *message);
