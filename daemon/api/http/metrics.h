/* metrics.h: the daemon's figures in Prometheus' text format. */
#pragma once

#include "api/http/route.h"

route_fn metrics_serve;
