/* The routes of files. */
#pragma once

#include "call.h"

call_fn serve_stat, serve_list_files, serve_mkdir, serve_remove, serve_rename, serve_watch;
call_fn serve_read_file, serve_write_file, serve_read_archive, serve_write_archive, serve_read_layer,
    serve_write_layer;
