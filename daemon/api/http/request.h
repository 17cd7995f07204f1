/* request.h: receives a request, checks who sent it and its size, and passes it to its route. Any step may answer
 * it. */
#pragma once

#include "api/http/route.h"

void http_receive_headers(struct exchange *exchange, const struct route *route, const char *method, const char *path);
void http_receive_body(struct exchange *exchange, struct str more);
void http_receive_end(struct exchange *exchange, const char *path);
