/* metrics.h: the daemon's figures in Prometheus' text format. */
#pragma once

#include "api/http/routes.h"

route_fn metrics_serve;
