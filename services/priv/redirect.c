#include "redirect.h"

#include <net/if.h>
#include <netinet/ip.h>

#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/common.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>

#include "network/link.h"
#include "pool/jail.h"

#define TABLE "berth"

DEFINE_CLEANUP(struct mnl_socket, mnl_socket_close)

enum {
    NEW_FLOWS_PER_S = 1000,
    NEW_FLOWS_BURST = 4000,
    /* After connection tracking, and before NAT. */
    GUARD_PRIORITY = -150,
    NAT_PRIORITY = -100,
    BATCH_MAX = 8192
};

struct batch {
    _Alignas(struct nlmsghdr) char data[BATCH_MAX];
    size_t size;
    uint32_t serial;
    const char *chain;
    /* The one that is being put together. */
    struct nftnl_rule *rule;
};

static struct nlmsghdr *open_message(struct batch *batch, int type, int flags) {
    return nftnl_nlmsg_build_hdr(batch->data + batch->size, type, NFPROTO_INET, NLM_F_CREATE | flags,
                                 ++batch->serial);
}

static void close_message(struct batch *batch) {
    batch->size += NLMSG_ALIGN(((struct nlmsghdr *)(batch->data + batch->size))->nlmsg_len);
    assert(batch->size < BATCH_MAX - KIB);
}

static void add_table(struct batch *batch) {
    struct nftnl_table *table = checked(nftnl_table_alloc());
    (void)nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(open_message(batch, NFT_MSG_NEWTABLE, NLM_F_EXCL), table);
    close_message(batch);
    nftnl_table_free(table);
}

static void add_chain(struct batch *batch, const char *name, const char *type, int priority,
                      uint32_t policy) {
    struct nftnl_chain *chain = checked(nftnl_chain_alloc());
    (void)nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    (void)nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, batch->chain = name);
    (void)nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, type);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, NF_INET_PRE_ROUTING);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, policy);
    nftnl_chain_nlmsg_build_payload(open_message(batch, NFT_MSG_NEWCHAIN, 0), chain);
    close_message(batch);
    nftnl_chain_free(chain);
}

/* ---- A rule's parts. Each load goes to register 1, where compare() looks. ---- */

static struct nftnl_expr *add(struct batch *batch, const char *kind) {
    struct nftnl_expr *expression = checked(nftnl_expr_alloc(kind));
    batch->rule = batch->rule ?: checked(nftnl_rule_alloc());
    nftnl_rule_add_expr(batch->rule, expression);
    return expression;
}

static void end_rule(struct batch *batch) {
    (void)nftnl_rule_set_str(batch->rule, NFTNL_RULE_TABLE, TABLE);
    (void)nftnl_rule_set_str(batch->rule, NFTNL_RULE_CHAIN, batch->chain);
    nftnl_rule_nlmsg_build_payload(open_message(batch, NFT_MSG_NEWRULE, NLM_F_APPEND), batch->rule);
    close_message(batch);
    nftnl_rule_free(TAKE(batch->rule));
}

static void compare(struct batch *batch, uint32_t operation, const void *value, uint32_t size) {
    struct nftnl_expr *expression = add(batch, "cmp");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_OP, operation);
    (void)nftnl_expr_set(expression, NFTNL_EXPR_CMP_DATA, value, size);
}
#define COMPARE(batch, OPERATION, type, value)                                                               \
    compare(batch, NFT_CMP_##OPERATION, &(type){value}, sizeof(type))

static void load_meta(struct batch *batch, uint32_t key) {
    struct nftnl_expr *expression = add(batch, "meta");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_DREG, NFT_REG_1);
}

static void load_header(struct batch *batch, uint32_t base, uint32_t offset, uint32_t size) {
    struct nftnl_expr *expression = add(batch, "payload");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_BASE, base);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_LEN, size);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
}

static void if_protocol(struct batch *batch, uint8_t protocol) {
    load_meta(batch, NFT_META_L4PROTO);
    COMPARE(batch, EQ, uint8_t, protocol);
}

static void if_known_flow(struct batch *batch) {
    struct nftnl_expr *state = add(batch, "ct"), *mask = add(batch, "bitwise");
    nftnl_expr_set_u32(state, NFTNL_EXPR_CT_KEY, NFT_CT_STATE);
    nftnl_expr_set_u32(state, NFTNL_EXPR_CT_DREG, NFT_REG_1);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_LEN, sizeof(uint32_t));
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_MASK,
                       NF_CT_STATE_BIT(IP_CT_ESTABLISHED) | NF_CT_STATE_BIT(IP_CT_RELATED));
    nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_XOR, 0);
    COMPARE(batch, NEQ, uint32_t, 0);
}

static void if_too_many(struct batch *batch) {
    struct nftnl_expr *limit = add(batch, "limit");
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_RATE, NEW_FLOWS_PER_S);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_UNIT, 1);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_BURST, NEW_FLOWS_BURST);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_TYPE, NFT_LIMIT_PKTS);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_FLAGS, NFT_LIMIT_F_INV);
}

static void then(struct batch *batch, uint32_t verdict) {
    struct nftnl_expr *expression = add(batch, "immediate");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_VERDICT, verdict);
    end_rule(batch);
}

static void then_reject(struct batch *batch) {
    struct nftnl_expr *reject = add(batch, "reject");
    nftnl_expr_set_u32(reject, NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH);
    nftnl_expr_set_u8(reject, NFTNL_EXPR_REJECT_CODE, NFT_REJECT_ICMPX_PORT_UNREACH);
    end_rule(batch);
}

static void then_redirect(struct batch *batch, int port) {
    struct nftnl_expr *number = add(batch, "immediate"), *redirect = add(batch, "redir");
    nftnl_expr_set_u32(number, NFTNL_EXPR_IMM_DREG, NFT_REG_1);
    nftnl_expr_set_u16(number, NFTNL_EXPR_IMM_DATA, htons(port));
    nftnl_expr_set_u32(redirect, NFTNL_EXPR_REDIR_REG_PROTO_MIN, NFT_REG_1);
    end_rule(batch);
}

/* ---- The rules ---- */

static void add_rules(struct batch *batch, uint32_t tap) {
    add_chain(batch, "guard", "filter", GUARD_PRIORITY, NF_DROP);
    load_meta(batch, NFT_META_IIF);
    COMPARE(batch, NEQ, uint32_t, tap);
    then(batch, NF_ACCEPT);
    load_meta(batch, NFT_META_NFPROTO);
    COMPARE(batch, NEQ, uint8_t, NFPROTO_IPV4);
    then(batch, NF_DROP);
    load_header(batch, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, saddr), sizeof(uint32_t));
    COMPARE(batch, NEQ, uint32_t, htonl(GUEST_ADDRESS));
    then(batch, NF_DROP);
    if_known_flow(batch);
    then(batch, NF_ACCEPT);
    if_too_many(batch);
    then(batch, NF_DROP);
    if_protocol(batch, IPPROTO_TCP);
    then(batch, NF_ACCEPT);
    if_protocol(batch, IPPROTO_UDP);
    load_header(batch, NFT_PAYLOAD_TRANSPORT_HEADER, sizeof(uint16_t), sizeof(uint16_t));
    COMPARE(batch, EQ, uint16_t, htons(DNS_PORT));
    then(batch, NF_ACCEPT);
    then_reject(batch);

    add_chain(batch, "turn", "nat", NAT_PRIORITY, NF_ACCEPT);
    if_protocol(batch, IPPROTO_TCP);
    then_redirect(batch, GATEWAY_TCP_PORT);
    if_protocol(batch, IPPROTO_UDP);
    then_redirect(batch, DNS_PORT);
}

int redirect_install(struct error *err) {
    AUTO(mnl_socket_close_at)
    struct mnl_socket *netlink = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC | SOCK_NONBLOCK);
    uint32_t tap = if_nametoindex(JAIL_TAP);
    if (!netlink || !tap)
        return error_errno(err, "cannot reach nftables in the jail");
    struct batch batch = {0};
    (void)nftnl_batch_begin(batch.data, ++batch.serial);
    close_message(&batch);
    add_table(&batch);
    add_rules(&batch, tap);
    (void)nftnl_batch_end(batch.data + batch.size, ++batch.serial);
    close_message(&batch);

    /* The kernel has done it all when this returns, and says nothing unless it has failed. */
    if (mnl_socket_sendto(netlink, batch.data, batch.size) < 0)
        return error_errno(err, "cannot send the rules to nftables");
    ssize_t size = mnl_socket_recvfrom(netlink, batch.data, sizeof batch.data);
    if ((size < 0 || mnl_cb_run(batch.data, size, 0, 0, NULL, NULL) < 0) &&
        errno != (size < 0 ? EAGAIN : EEXIST))
        return error_errno(
            err, "the kernel refused the rules; it needs nftables with ct, limit, reject and redir");
    return 0;
}
