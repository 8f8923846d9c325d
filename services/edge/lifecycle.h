/* The routes that change a sandbox. Each turns its body into a command. */
#pragma once

#include "call.h"

call_fn serve_create, serve_update, serve_renew_lease, serve_delete;
call_fn serve_pause, serve_suspend, serve_stop, serve_wake;
call_fn serve_snapshot, serve_rollback, serve_fork, serve_delete_snapshot;
