/* The bus's subjects and streams. Each "%s" is one validated token; "*" in its place subscribes to all. */
#pragma once

/* JetStream. */
#define SUBJECT_COMMAND "berth.v1.command.%s" /* organization */
#define SUBJECT_EVENT "berth.v1.event.%s.%s"  /* organization, sandbox */
#define SUBJECT_ASSIGN "berth.v1.assign.%s"   /* node */
#define SUBJECT_REPORT "berth.v1.report.%s"   /* node */

/* A team's prefix for the JetStream API, in the place of $JS.API. */
#define SUBJECT_TEAM_API "berth.v1.api"
/* The schedulers serve this part of it. */
#define SUBJECT_TEAM_CONSUMER "berth.v1.api.CONSUMER.CREATE.BERTH_EVENTS.%s.berth.v1.event.%s.*" /* name, organization */
/* How the reply subject of a team's request begins, in the services' account. */
#define SUBJECT_OTHER_ACCOUNT "_R_."

/* In the place of the sandbox. */
#define EVENTS_OF_REFUSALS "refused"

#define STREAM_COMMANDS "BERTH_COMMANDS"
#define STREAM_EVENTS "BERTH_EVENTS"
#define STREAM_ASSIGNMENTS "BERTH_ASSIGNMENTS"
#define STREAM_REPORTS "BERTH_REPORTS"

/* Where JetStream's consumers deliver. */
#define SUBJECT_DELIVER_COMMANDS "berth.v1.deliver.scheduler.commands"
#define SUBJECT_DELIVER_REPORTS "berth.v1.deliver.scheduler.reports"
#define SUBJECT_DELIVER_NODE "berth.v1.deliver.node.%s" /* node */

/* Core NATS. */
#define SUBJECT_REPLY "berth.v1.reply.%s.%s"      /* organization, the command's reply token */
#define SUBJECT_HEARTBEAT "berth.v1.heartbeat.%s" /* node */
#define SUBJECT_RELAY "berth.v1.relay.%s"         /* node */
#define SUBJECT_LIVENESS "berth.v1.liveness.%s"   /* node */
#define SUBJECT_VOLUME "berth.v1.volume.%s"       /* node */
#define SUBJECT_UNWRAP "berth.v1.unwrap.%s"       /* node */
#define SUBJECT_COLLECT "berth.v1.collect"
#define SUBJECT_ROOT "berth.v1.root"
#define SUBJECT_CERTIFY "berth.v1.certify.%s"    /* node */
#define SUBJECT_BINDINGS "berth.v1.bindings.%s"  /* node */
#define SUBJECT_LEASE "berth.v1.lease.%s"        /* node */
#define SUBJECT_STALE "berth.v1.stale.%s"        /* node */
#define SUBJECT_MANAGE "berth.v1.manage.%s"      /* organization */
#define SUBJECT_EGRESS "berth.v1.egress.%s"      /* node */
#define SUBJECT_EGRESS_FLUSH "berth.v1.flush.%s" /* node */
#define SUBJECT_NUDGE "berth.v1.nudge.%s"        /* what edges wait for */

/*
 * Each service gets replies under a prefix that no other may subscribe to. On a node, the service's name is
 * followed by the node's. A reply's subject ends in a random number, so only who got a request can answer it.
 */
#define SUBJECT_INBOX "_INBOX.%s.%s"   /* service, instance */
#define SUBJECT_ANSWER "%s.reply.%s"   /* inbox, request */
#define SUBJECT_WAITING "%s.api" /* inbox; cnats adds two tokens for a request that a thread waits on */
#define SUBJECT_PACKETS "%s.stream.%s" /* an edge's inbox, node */
