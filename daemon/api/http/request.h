/* request.h: a request's way in, past the guards and the limits to its route. Each step may answer it. */
#pragma once

#include "api/http/route.h"

void http_receive_headers(struct exchange *exchange, const struct route *route, const char *method, const char *path);
void http_receive_body(struct exchange *exchange, struct str more);
void http_receive_end(struct exchange *exchange, const char *path);
