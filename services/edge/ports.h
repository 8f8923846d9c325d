/* Who may reach a sandbox's ports: its owner, the holder of a port's token, or anyone once it is opened. */
#pragma once

#include "call.h"

call_fn serve_list_ports, serve_open_port, serve_close_port, serve_port_token;

/* "{port}-{id without prefix}.{edge.domain}". False if the request's Host is no such name. */
bool port_host_parse(const char *host, struct id *sandbox_id, int *port);
/* ":PORT" as the Host header has it, or "". */
const char *request_tcp_port(const struct http_request *http);
