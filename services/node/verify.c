#include "verify.h"

#include "ask.h"
#include "base/pb.h"
#include "model/wire_error.h"
#include "sandbox.h"

static Berth__Verify *current;
static struct ask *ask;

static void on_verified(void *ctx, const Berth__TransferReply *reply, const struct error *err) {
    AUTO_PB Berth__Verify *request = TAKE(current);
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    Berth__VerifyEnd end = BERTH__VERIFY_END__INIT;
    end.item = request->item;
    end.check = request->check;
    end.error = err ? &reason : NULL;
    Berth__Report report = BERTH__REPORT__INIT;
    report.verified = &end;
    report_send(&report);
}

void verify_assign(Berth__Verify *request) {
    if (pb_equal(current, request))
        return;
    ask_cancel(&ask);
    pb_free(TAKE_AS(current, pb_copy(&request->base)));
    Berth__Transfer transfer = BERTH__TRANSFER__INIT;
    transfer.work_case = BERTH__TRANSFER__WORK_VERIFY;
    transfer.verify = request;
    ask_transfer(&ask, &transfer, on_verified, NULL);
}
