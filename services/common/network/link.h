/* The link between a guest and the gateway. It is the same for every VM, so that it survives a fork or a
 * wake. */
#pragma once

#define GATEWAY_ADDRESS 0xa9fe0001U
#define GATEWAY_ADDRESS_TEXT "169.254.0.1"
#define GUEST_ADDRESS 0xa9fe0002U
#define GUEST_ADDRESS_TEXT "169.254.0.2"
#define LINK_NETMASK 0xfffffffcU

#define GATEWAY_MAC "02:00:00:00:00:01"
#define GUEST_MAC "02:00:00:00:00:02"

/* All of a guest's TCP arrives at the first, whatever its own port was. */
#define GATEWAY_TCP_PORT 443
#define DNS_PORT 53
