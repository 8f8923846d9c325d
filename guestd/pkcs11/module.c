/*
 * A PKCS#11 module with one read-only token, which holds the gateway's root and the trust in it. NSS, and so
 * Chromium, reads no bundle of roots, but loads the modules that a user's pkcs11.txt names.
 *
 * It has only the calls that NSS makes of a token without keys or mechanisms.
 */
#include <p11-kit/pkcs11.h>
#include <p11-kit/pkcs11x.h>
#include <stdbool.h>
#include <stddef.h>

#include "certificate.h"

#define EXPORTED __attribute__((visibility("default")))
#define NAME "Berth gateway"
#define PAD(field, text) pad(field, sizeof(field), text)

enum {
    SLOT = 1,
    SESSIONS_MAX = 64,
    /* The objects' handles, which are also bits of a set. */
    CERTIFICATE = 1,
    TRUST = 2
};

/* Exported, so that the compiler cannot take its content for known. */
EXPORTED struct module_certificate berth_root = {MODULE_MARKER};

/* A session's handle is its index plus one. PKCS#11 has one thread use a session at a time. */
static struct session {
    bool open;
    CK_OBJECT_HANDLE found;
} sessions[SESSIONS_MAX];

/* ---- Objects ---- */

struct value {
    const void *data;
    size_t size;
};

#define CONSTANT(type, number)                                                                               \
    ({                                                                                                       \
        static const type constant = (number);                                                               \
        (struct value){&constant, sizeof constant};                                                          \
    })

static struct value part(struct module_part place) {
    return (struct value){berth_root.der + place.offset, place.size};
}

static struct value certificate_value(CK_ATTRIBUTE_TYPE type) {
    switch (type) {
    case CKA_CLASS:
        return CONSTANT(CK_OBJECT_CLASS, CKO_CERTIFICATE);
    case CKA_CERTIFICATE_TYPE:
        return CONSTANT(CK_CERTIFICATE_TYPE, CKC_X_509);
    case CKA_ID:
        return (struct value){berth_root.sha1, sizeof berth_root.sha1};
    case CKA_SUBJECT:
        return part(berth_root.subject);
    case CKA_VALUE:
        return part(berth_root.whole);
    default:
        return (struct value){0};
    }
}

static struct value trust_value(CK_ATTRIBUTE_TYPE type) {
    switch (type) {
    case CKA_CLASS:
        return CONSTANT(CK_OBJECT_CLASS, CKO_NSS_TRUST);
    case CKA_CERT_SHA1_HASH:
        return (struct value){berth_root.sha1, sizeof berth_root.sha1};
    case CKA_TRUST_SERVER_AUTH:
        return CONSTANT(CK_ULONG, CKT_NSS_TRUSTED_DELEGATOR);
    case CKA_TRUST_CLIENT_AUTH:
    case CKA_TRUST_CODE_SIGNING:
    case CKA_TRUST_EMAIL_PROTECTION:
        return CONSTANT(CK_ULONG, CKT_NSS_MUST_VERIFY_TRUST);
    case CKA_TRUST_STEP_UP_APPROVED:
        return CONSTANT(CK_BBOOL, CK_FALSE);
    default:
        return (struct value){0};
    }
}

/* No data if the object has no such attribute. */
static struct value value_of(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type) {
    switch (type) {
    case CKA_TOKEN:
        return CONSTANT(CK_BBOOL, CK_TRUE);
    case CKA_PRIVATE:
    case CKA_MODIFIABLE:
        return CONSTANT(CK_BBOOL, CK_FALSE);
    case CKA_LABEL:
        return (struct value){NAME, sizeof NAME - 1};
    case CKA_ISSUER:
        return part(berth_root.issuer);
    case CKA_SERIAL_NUMBER:
        return part(berth_root.serial);
    default:
        return object == CERTIFICATE ? certificate_value(type) : trust_value(type);
    }
}

static bool matches(CK_OBJECT_HANDLE object, const CK_ATTRIBUTE *wanted, CK_ULONG count) {
    for (const CK_ATTRIBUTE *each = wanted; each < wanted + count; each++) {
        struct value value = value_of(object, each->type);
        if (!value.data || value.size != each->ulValueLen)
            return false;
        for (size_t i = 0; i < value.size; i++)
            if (((const uint8_t *)value.data)[i] != ((const uint8_t *)each->pValue)[i])
                return false;
    }
    return true;
}

static CK_RV get_attributes(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *wanted,
                            CK_ULONG count) {
    if (object != CERTIFICATE && object != TRUST)
        return CKR_OBJECT_HANDLE_INVALID;
    CK_RV result = CKR_OK;
    for (CK_ATTRIBUTE *each = wanted; each < wanted + count; each++) {
        struct value value = value_of(object, each->type);
        if (!value.data || (each->pValue && each->ulValueLen < value.size)) {
            result = value.data ? CKR_BUFFER_TOO_SMALL : CKR_ATTRIBUTE_TYPE_INVALID;
            each->ulValueLen = CK_UNAVAILABLE_INFORMATION;
            continue;
        }
        each->ulValueLen = value.size;
        for (size_t i = 0; each->pValue && i < value.size; i++)
            ((uint8_t *)each->pValue)[i] = ((const uint8_t *)value.data)[i];
    }
    return result;
}

/* ---- Sessions ---- */

static struct session *session_of(CK_SESSION_HANDLE handle) {
    return handle - 1 < SESSIONS_MAX ? &sessions[handle - 1] : NULL;
}

static CK_RV open_session(CK_SLOT_ID slot, CK_FLAGS flags, void *application, CK_NOTIFY notify,
                          CK_SESSION_HANDLE *out) {
    if (flags & CKF_RW_SESSION)
        return CKR_TOKEN_WRITE_PROTECTED;
    for (size_t i = 0; i < SESSIONS_MAX; i++) {
        if (!__atomic_test_and_set(&sessions[i].open, __ATOMIC_ACQUIRE)) {
            *out = i + 1;
            return CKR_OK;
        }
    }
    return CKR_SESSION_COUNT;
}

static CK_RV close_session(CK_SESSION_HANDLE handle) {
    if (!session_of(handle))
        return CKR_SESSION_HANDLE_INVALID;
    __atomic_clear(&session_of(handle)->open, __ATOMIC_RELEASE);
    return CKR_OK;
}

static CK_RV close_all_sessions(CK_SLOT_ID slot) {
    for (CK_SESSION_HANDLE handle = 1; handle <= SESSIONS_MAX; handle++)
        (void)close_session(handle);
    return CKR_OK;
}

static CK_RV get_session_info(CK_SESSION_HANDLE handle, CK_SESSION_INFO *info) {
    *info = (CK_SESSION_INFO){SLOT, CKS_RO_PUBLIC_SESSION, CKF_SERIAL_SESSION};
    return session_of(handle) ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

static CK_RV find_begin(CK_SESSION_HANDLE handle, CK_ATTRIBUTE *wanted, CK_ULONG count) {
    if (!session_of(handle))
        return CKR_SESSION_HANDLE_INVALID;
    session_of(handle)->found =
        (matches(CERTIFICATE, wanted, count) ? CERTIFICATE : 0) | (matches(TRUST, wanted, count) ? TRUST : 0);
    return CKR_OK;
}

static CK_RV find_next(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE *objects, CK_ULONG room, CK_ULONG *count) {
    struct session *session = session_of(handle);
    if (!session)
        return CKR_SESSION_HANDLE_INVALID;
    for (*count = 0; *count < room && session->found; ++*count) {
        objects[*count] = session->found & CERTIFICATE ?: TRUST;
        session->found &= ~objects[*count];
    }
    return CKR_OK;
}

static CK_RV find_end(CK_SESSION_HANDLE handle) {
    return CKR_OK;
}

/* ---- The module, its slot and its token ---- */

static void pad(unsigned char *field, size_t size, const char *text) {
    for (size_t i = 0; i < size; i++)
        field[i] = *text ? *text++ : ' ';
}

static CK_RV do_nothing(void *unused) {
    return CKR_OK;
}

static CK_RV get_info(CK_INFO *info) {
    *info = (CK_INFO){.cryptokiVersion = {2, 20}};
    PAD(info->manufacturerID, "Berth");
    PAD(info->libraryDescription, NAME);
    return CKR_OK;
}

static CK_RV get_slots(CK_BBOOL with_token, CK_SLOT_ID *slots, CK_ULONG *count) {
    bool fits = !slots || *count > 0;
    if (slots && fits)
        *slots = SLOT;
    *count = 1;
    return fits ? CKR_OK : CKR_BUFFER_TOO_SMALL;
}

static CK_RV get_slot_info(CK_SLOT_ID slot, CK_SLOT_INFO *info) {
    *info = (CK_SLOT_INFO){.flags = CKF_TOKEN_PRESENT};
    PAD(info->manufacturerID, "Berth");
    PAD(info->slotDescription, NAME);
    return CKR_OK;
}

static CK_RV get_token_info(CK_SLOT_ID slot, CK_TOKEN_INFO *info) {
    *info = (CK_TOKEN_INFO){.flags = CKF_WRITE_PROTECTED | CKF_TOKEN_INITIALIZED,
                            .ulMaxSessionCount = SESSIONS_MAX};
    PAD(info->label, NAME);
    PAD(info->manufacturerID, "Berth");
    PAD(info->model, "");
    PAD(info->serialNumber, "1");
    PAD(info->utcTime, "");
    return CKR_OK;
}

static CK_RV get_mechanisms(CK_SLOT_ID slot, CK_MECHANISM_TYPE *mechanisms, CK_ULONG *count) {
    *count = 0;
    return CKR_OK;
}

static CK_RV refuse(void) {
    return CKR_FUNCTION_NOT_SUPPORTED;
}

/* A caller may try any function, so none is left null. The caller removes arguments, so one serves for all.
 */
static union {
    CK_FUNCTION_LIST list;
    struct {
        CK_VERSION version;
        CK_RV (*functions[sizeof(CK_FUNCTION_LIST) / sizeof(void *) - 1])(void);
    } any;
} table = {{.version = {2, 20},
            .C_Initialize = do_nothing,
            .C_Finalize = do_nothing,
            .C_GetInfo = get_info,
            .C_GetSlotList = get_slots,
            .C_GetSlotInfo = get_slot_info,
            .C_GetTokenInfo = get_token_info,
            .C_GetMechanismList = get_mechanisms,
            .C_OpenSession = open_session,
            .C_CloseSession = close_session,
            .C_CloseAllSessions = close_all_sessions,
            .C_GetSessionInfo = get_session_info,
            .C_GetAttributeValue = get_attributes,
            .C_FindObjectsInit = find_begin,
            .C_FindObjects = find_next,
            .C_FindObjectsFinal = find_end}};

EXPORTED CK_RV C_GetFunctionList(CK_FUNCTION_LIST **out) {
    for (size_t i = 0; i < sizeof table.any.functions / sizeof(void *); i++)
        table.any.functions[i] = table.any.functions[i] ?: refuse;
    *out = &table.list;
    return CKR_OK;
}
