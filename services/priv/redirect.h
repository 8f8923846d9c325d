/*
 * The nftables rules of a jail's namespace. As `nft` would write them:
 *
 *   table inet berth {
 *     chain guard { type filter hook prerouting priority -150; policy drop;
 *       iif != tap0 accept
 *       meta nfproto != ipv4 drop
 *       ip saddr != 169.254.0.2 drop
 *       ct state established,related accept
 *       limit rate over 1000/second burst 4000 packets drop
 *       meta l4proto tcp accept
 *       udp dport 53 accept
 *       reject }
 *     chain turn { type nat hook prerouting priority -100;
 *       meta l4proto tcp redirect to :443
 *       meta l4proto udp redirect to :53 } }
 *
 * The limit bounds the host's memory for tracked connections.
 */
#pragma once

#include "base/base.h"

/* In the current namespace, in one transaction. A namespace that has them is left as it is. */
int redirect_install(struct error *err);
