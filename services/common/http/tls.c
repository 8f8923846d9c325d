#include "http/tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/loop.h"

DEFINE_CLEANUP(SSL_CTX, SSL_CTX_free)

static int refuse(const char *file, struct error *err) {
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    return error_set(err, -EINVAL, "cannot use \"%s\": %s", file,
                     ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code) ?: "it is not in PEM");
}

SSL_CTX *tls_new(void) {
    SSL_CTX *tls = checked(SSL_CTX_new(TLS_server_method()));
    (void)SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    /* HTTP marks the end of a message itself, and many clients end a connection without an alert. */
    (void)SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    (void)SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    return tls;
}

int tls_load(const char *chain_file, const char *key_file, SSL_CTX **out, struct error *err) {
    AUTO(SSL_CTX_free_at) SSL_CTX *tls = tls_new();
    /* Or a key with a pass phrase would be asked about on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(tls, "");
    if (SSL_CTX_use_certificate_chain_file(tls, chain_file) != 1)
        return refuse(chain_file, err);
    if (SSL_CTX_use_PrivateKey_file(tls, key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(tls) != 1)
        return refuse(key_file, err);
    *out = TAKE(tls);
    return 0;
}

struct bufferevent *socket_accept(SSL_CTX *tls, int fd) {
    return checked(tls ? bufferevent_openssl_socket_new(loop_base(), fd, checked(SSL_new(tls)),
                                                        BUFFEREVENT_SSL_ACCEPTING,
                                                        BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)
                       : bufferevent_socket_new(loop_base(), fd, BEV_OPT_CLOSE_ON_FREE));
}

bool socket_is_secure(struct bufferevent *socket) {
    return bufferevent_openssl_get_ssl(socket);
}

void socket_end_output(struct bufferevent *socket) {
    SSL *tls = bufferevent_openssl_get_ssl(socket);
    if (tls && !(SSL_get_shutdown(tls) & SSL_SENT_SHUTDOWN) && SSL_shutdown(tls) < 0)
        ERR_clear_error();
    (void)shutdown(bufferevent_getfd(socket), SHUT_WR);
}
