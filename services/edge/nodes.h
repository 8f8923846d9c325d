/* Nodes, for the operator. The edge only records what is wanted of one; the scheduler acts on that. */
#pragma once

#include "call.h"

call_fn serve_list_nodes, serve_get_node, serve_cordon, serve_uncordon, serve_drain, serve_remove_node;
