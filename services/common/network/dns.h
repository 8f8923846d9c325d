/* The DNS record types that a guest can get, and how much of them. */
#pragma once

enum dns_type {
    DNS_TYPE_A = 1,
    DNS_TYPE_TXT = 16,
    DNS_TYPE_SRV = 33
};

/* Of one name's SRV or TXT records. */
enum {
    DNS_RECORDS_MAX = 128,
    DNS_RECORDS_SIZE_MAX = 16384
};
