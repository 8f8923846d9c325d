#include "sniff.h"

#include <openssl/err.h>

#include "base/text.h"
#include "connection.h"

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

enum {
    HELLO_MAX = 20 * 1024,
    METHOD_MAX = 32,
    ASK_NO_MORE = SSL_TLSEXT_ERR_ALERT_FATAL
};

struct reading {
    struct hello *hello;
    bool understood;
};

static int note_protocols(SSL *tls, int *alert, void *unused) {
    struct hello *hello = ((struct reading *)SSL_get_app_data(tls))->hello;
    const uint8_t *list;
    size_t size;
    if (!SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_application_layer_protocol_negotiation, &list, &size))
        return SSL_CLIENT_HELLO_SUCCESS;
    for (size_t at = 2; at < size && list[at] < size - at; at += list[at] + 1) {
        if (list[at] == 2 && memcmp(list + at + 1, "h2", 2) == 0)
            hello->speaks |= SPEAKS_HTTP2;
        else if (list[at] == 8 && memcmp(list + at + 1, "http/1.1", 8) == 0)
            hello->speaks |= SPEAKS_HTTP1;
        else
            hello->offers_other |= list[at] != 8 || memcmp(list + at + 1, "http/1.0", 8) != 0;
    }
    return SSL_CLIENT_HELLO_SUCCESS;
}

/* OpenSSL calls this once it has checked every extension, also if there is no name. */
static int note_name(SSL *tls, int *alert, void *unused) {
    struct reading *reading = SSL_get_app_data(tls);
    const char *name = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    reading->understood = !name || host_parse(name, strlen(name), &reading->hello->host);
    return ASK_NO_MORE;
}

/* With a handshake that is thrown away, since an exempt connection needs its bytes as they came. */
static enum sniffed read_hello(const uint8_t *data, size_t size, struct hello *hello) {
    static SSL_CTX *context;
    if (!context) {
        context = checked(SSL_CTX_new(TLS_server_method()));
        SSL_CTX_set_client_hello_cb(context, note_protocols, NULL);
        (void)SSL_CTX_set_tlsext_servername_callback(context, note_name);
    }
    struct reading reading = {hello};
    SSL *tls = checked(SSL_new(context));
    BIO *input = checked(BIO_new_mem_buf(data, (int)MIN(size, HELLO_MAX)));
    (void)BIO_set_mem_eof_return(input, -1);
    SSL_set_bio(tls, input, checked(BIO_new(BIO_s_null())));
    (void)SSL_set_app_data(tls, &reading);
    bool wants_more = SSL_get_error(tls, SSL_accept(tls)) == SSL_ERROR_WANT_READ;
    SSL_free(tls);
    ERR_clear_error();
    if (reading.understood)
        return SNIFFED_TLS;
    *hello = (struct hello){0};
    return wants_more && size < HELLO_MAX ? SNIFFED_TOO_LITTLE : SNIFFED_OTHER;
}

enum sniffed sniff(const uint8_t *data, size_t size, struct hello *hello) {
    *hello = (struct hello){0};
    if (size == 0)
        return SNIFFED_TOO_LITTLE;
    if (*data == SSL3_RT_HANDSHAKE)
        return read_hello(data, size, hello);
    if (memcmp(data, HTTP2_PREFACE, MIN(size, strlen(HTTP2_PREFACE))) == 0)
        return size < strlen(HTTP2_PREFACE) ? SNIFFED_TOO_LITTLE : SNIFFED_HTTP2;
    /* Servers pass over empty lines before a request. */
    if (*data == '\r' || *data == '\n')
        return SNIFFED_HTTP1;
    size_t letters = 0;
    while (letters < size && letters < METHOD_MAX && data[letters] >= 'A' && data[letters] <= 'Z')
        letters++;
    return letters == size                       ? SNIFFED_TOO_LITTLE
           : letters > 0 && data[letters] == ' ' ? SNIFFED_HTTP1
                                                 : SNIFFED_OTHER;
}
