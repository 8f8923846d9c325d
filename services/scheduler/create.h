/* The create command. */
#pragma once

#include "commands.h"

command_fn command_create;
