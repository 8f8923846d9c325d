/* What the routes of E2B's API lead to. */
#pragma once

#include "script.h"

script_fn e2b_create, e2b_connect, e2b_kill, e2b_pause, e2b_set_timeout, e2b_fork, e2b_set_network;
call_fn e2b_get, e2b_list, e2b_logs, e2b_metrics;

script_fn e2b_snapshot, e2b_delete_template, e2b_find_alias, e2b_assign_tags, e2b_remove_tags, e2b_publish;
call_fn e2b_list_snapshots, e2b_list_templates, e2b_get_template, e2b_list_tags, e2b_list_builds;

script_fn e2b_start_build;
call_fn e2b_request_build, e2b_build_status, e2b_offer_upload, e2b_take_upload, e2b_read_upload;
/* Of uploads, and of builds' requests. */
void e2b_start_expiry(void);

call_fn envd_health, envd_start, envd_connect, envd_list, envd_input, envd_stream_input, envd_close_stdin,
    envd_signal, envd_resize;
call_fn envd_stat, envd_make_dir, envd_move, envd_remove, envd_list_dir, envd_watch, envd_create_watcher,
    envd_poll_watcher, envd_remove_watcher, envd_download, envd_upload;
