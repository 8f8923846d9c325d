/* Applies what nodes say has become of their sandboxes. */
#pragma once

#include "base/base.h"

int reports_listen(struct error *err);
