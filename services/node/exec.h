/*
 * Runs the commands that come over the bus, as a caller like any other of the sandbox's relay. Nothing is
 * recorded: the scheduler asks again until it has the result, and the guest starts a command only once.
 */
#pragma once

#include "node.pb-c.h"

/* Takes the assignment over. */
void exec_assign(Berth__Assignment *assignment);
/* From a relay. It is handled later. */
void exec_receive(const Berth__Packet *packet);
