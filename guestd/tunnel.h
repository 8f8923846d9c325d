/* Joins a stream to a TCP port inside the guest. */
#pragma once

#include "dispatch.h"

serve_fn serve_connect;
