/* methods.h: every method, by name. */
#pragma once

#include "api/call.h"

/* Runs a method for a call whose services, options and transport are set. The call is answered, now or later. */
void methods_dispatch(struct call *call, struct str name);
