/* startup_error.c: tells the clients for which systemd started the daemon that it cannot start. */
#include "service/service.h"

#include <poll.h>
#include <sys/socket.h>
#include <uv.h>

enum { TIMEOUT_MS = 1000 };

/* Reads the first bytes that the client sends, which nearly always hold a whole request. */
static struct str read_request(int client, uint64_t deadline_ns)
{
    static char bytes[1 << 16];
    int64_t left_ms = (int64_t)(deadline_ns - uv_hrtime()) / 1000000;
    poll(&(struct pollfd){ client, POLLIN }, 1, (int)MAX(left_ms, 0));
    ssize_t size = recv(client, bytes, sizeof bytes, MSG_DONTWAIT);
    return (struct str){ bytes, (size_t)MAX(size, 0) };
}

static void answer_rpc(int client, struct str bytes, const struct err *err)
{
    struct wire_reader reader = { 0 };
    msgpack_sbuffer answer = { 0 };
    AUTO(json_object) *request = NULL;
    const char *problem;
    if (bytes.size > 0)
        wire_feed(&reader, bytes.at, bytes.size);
    if (bytes.size > 0 && wire_next(&reader, &request, &problem) > 0) {
        uint32_t id = (uint32_t)json_object_get_int64(json_item(request, 1));
        wire_put_error(&answer, id, err_code_name(err->code), err->msg);
        send(client, answer.data, answer.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    msgpack_sbuffer_destroy(&answer);
    wire_reader_done(&reader);
}

/* An HTTP client has not been authenticated, so it is not told the cause. */
static void answer_http(int client)
{
    static const char ANSWER[] = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
                                 "Connection: close\r\n\r\n"
                                 "{\"error\":{\"message\":\"moed cannot start; see `moe doctor`\"}}\n";
    send(client, ANSWER, strlen(ANSWER), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void startup_error_send(int rpc, int http, const struct err *err)
{
    uint64_t deadline_ns = uv_hrtime() + TIMEOUT_MS * 1000000ull;
    struct pollfd listeners[] = { { rpc, POLLIN }, { http, POLLIN } };
    struct err prefixed = *err;
    err_prefix(&prefixed, "moed cannot start");
    while (uv_hrtime() < deadline_ns && poll(listeners, COUNT(listeners), 0) > 0) {
        bool is_rpc = listeners[0].revents;
        AUTO_CLOSE int client = accept4(is_rpc ? rpc : http, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0)
            return;
        struct str bytes = read_request(client, deadline_ns);
        if (is_rpc)
            answer_rpc(client, bytes, &prefixed);
        else
            answer_http(client);
    }
}
