/* models.h: the names that a client can choose from. */
#pragma once

#include "api/http/routes.h"

route_fn models_list, models_describe;
