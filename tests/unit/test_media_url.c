/* Nothing here connects to anything but its own servers, on loopback. */
#include "tests/unit/media.h"

#include "media/address.h"
#include "media/url.h"
#include "media/web.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <pthread.h>

static struct sockaddr *parse(const char *text, struct sockaddr_storage *ret)
{
    *ret = (struct sockaddr_storage){ strchr(text, ':') ? AF_INET6 : AF_INET };
    void *bytes = ret->ss_family == AF_INET ? (void *)&((struct sockaddr_in *)ret)->sin_addr
                                            : (void *)&((struct sockaddr_in6 *)ret)->sin6_addr;
    assert_int_equal(inet_pton(ret->ss_family, text, bytes), 1);
    return (struct sockaddr *)ret;
}

static void assert_each_beside(const struct ifaddrs *interfaces, const char *addresses, bool wanted)
{
    AUTO_FREE char *copy = xstrdup(addresses);
    struct sockaddr_storage address;
    for (char *rest = copy, *text; (text = strsep(&rest, " "));)
        if (address_is_public_beside(parse(text, &address), interfaces) != wanted)
            fail_msg("%s", text);
}

static void assert_each(const char *addresses, bool wanted)
{
    assert_each_beside(NULL, addresses, wanted);
}

TEST(the_networks_of_this_machine_are_not_public)
{
    static const char ONE_HOST[] = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    static const char *const given[][3] = {
        { "2a00:1:2:3::5", ONE_HOST },   { "2a00:9:0:100::1", "ffff:ffff:ffff:ff00::" }, { "::1", ONE_HOST },
        { "11.1.2.3", "255.255.254.0" }, { "12.0.0.1", "255.255.255.255", "13.0.0.1" },
    };
    struct sockaddr_storage addresses[COUNT(given)][3];
    struct ifaddrs interfaces[COUNT(given) + 1] = { 0 }; /* the last has no address */
    for (size_t i = 0; i < COUNT(given); i++) {
        interfaces[i] = (struct ifaddrs){ .ifa_next = &interfaces[i + 1],
                                          .ifa_addr = parse(given[i][0], &addresses[i][0]),
                                          .ifa_netmask = parse(given[i][1], &addresses[i][1]) };
        interfaces[i].ifa_dstaddr = given[i][2] ? parse(given[i][2], &addresses[i][2]) : NULL;
    }
    assert_each_beside(interfaces,
                       "2a00:1:2:3::5 2a00:1:2:3:ffff::9 2a00:9:0:1ff::2 11.1.2.0 11.1.3.255 ::ffff:11.1.2.9 "
                       "64:ff9b::11.1.2.9 12.0.0.1 13.0.0.1",
                       false);
    assert_each_beside(interfaces, "2a00:1:2:4::5 2a00:9:0:200::1 11.1.1.255 11.1.4.0 ::ffff:11.1.4.0 12.0.0.2", true);
}

TEST(addresses_are_told_apart_at_the_edges_of_each_range)
{
    assert_each(
        "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 "
        "169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.255 192.0.2.1 192.88.99.1 192.168.0.0 "
        "192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 240.0.0.0 255.255.255.255 "
        ":: ::1 ::1.0.0.0 ::ffff:127.0.0.1 ::ffff:0:1.0.0.0 64:ff9b::10.0.0.1 64:ff9b:1::1.0.0.0 100::1 "
        "2001::1 2001:1ff:: 2001:db8::1 2002:c0a8:101::1 3fff:fff:: 4000:: fc00:: fdff:: fe80::1 fec0:: ff02::1",
        false);
    assert_each("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 "
                "169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 "
                "223.255.255.255 ::ffff:1.0.0.0 64:ff9b::1.0.0.0 2001:200:: 2001:db9:: 2002:100::1 2a00:: 3fff:1000::",
                true);
    assert_false(address_is_public(&(struct sockaddr){ AF_UNIX }));
}

static void assert_data(struct str data, struct str wanted)
{
    AUTO_BUF struct buf file = { 0 };
    struct err err;
    assert_ok(media_from_data(data, &file, &err), err);
    if (!str_equal(buf_str(&file), wanted))
        fail_msg("%.*s gives %s", STR_ARGS(data), file.at);
}

static int try_url(const char *url, enum url_policy url_policy, struct err *err)
{
    AUTO_BUF struct buf file = { 0 };
    int status = media_from_url(str_of(url), url_policy, NULL, &file, err);
    assert_string_equal(buf_str(&file).at, status < 0 ? "" : "hello");
    return status;
}

TEST(data_is_taken_in_all_its_forms)
{
    assert_data(str_of("data:image/png;base64,+/8="), BYTES("\xfb\xff"));
    assert_data(str_of("DATA:;charset=x;BASE64,-_\r\n8"), BYTES("\xfb\xff"));
    assert_data(str_of("data:;base64,%2B%2f8%3D"), BYTES("\xfb\xff"));
    assert_data(str_of("data:,a%00+b,%zz%4"), BYTES("a\0+b,%zz%4"));
    assert_data(str_of("aGk=\n"), BYTES("hi"));
    assert_data(BYTES("RIFF\0abc"), BYTES("RIFF\0abc"));
    assert_data(str_of("abcde"), BYTES("abcde"));

    struct err err;
    assert_ok(try_url("data:,hello", URLS_NONE, &err), err);
    assert_refused(try_url("data:image/png;base64", URLS_NONE, &err), err, ERR_INVALID_REQUEST, "no comma");
    assert_refused(try_url("data:;base64,", URLS_NONE, &err), err, ERR_INVALID_REQUEST, "empty");
    static const char *const bad[] = { "data:;base64,a",
                                       "data:;base64,aGk=aGk=", "data:;base64,aGk==", "data:;base64,a*b" };
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_refused(try_url(bad[i], URLS_NONE, &err), err, ERR_INVALID_REQUEST, "not base64");
}

TEST(any_bytes_come_back_however_they_are_written)
{
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        uint8_t bytes[7000], digits[sizeof bytes * 2];
        size_t size = round < 20 ? 3060U + round : 1 + random_below(&seed, round % 2 ? sizeof bytes : 9);
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf escaped = { 0 };
        buf_add(&text, str_of(random_below(&seed, 2) ? "data:a/b;base64," : ""));
        buf_add(&escaped, str_of("data:,"));
        for (size_t i = 0; i < size; i++)
            bytes[i] = random_next(&seed);
        for (size_t i = 0; i < MIN(size, 50); i++)
            buf_format(&escaped, "%%%02x", bytes[i]);
        bool safe = random_below(&seed, 2), padded = random_below(&seed, 2);
        for (int i = 0, count = EVP_EncodeBlock(digits, bytes, (int)size); i < count; i++) {
            char c = (char)(safe && digits[i] == '+' ? '-' : safe && digits[i] == '/' ? '_' : digits[i]);
            buf_add(&text, (struct str){ &c, padded || c != '=' });
            buf_add(&text, str_of(random_below(&seed, 70) ? "" : "\r\n"));
        }
        assert_data(buf_str(&text), (struct str){ (char *)bytes, size });
        assert_data(buf_str(&escaped), (struct str){ (char *)bytes, MIN(size, 50) });
    }
}

TEST(local_files_are_never_read)
{
    AUTO_FREE char *path = realpath("tests/fixtures/media/turn6.png", NULL);
    AUTO_FREE char *url = xformat("file://%s", path);
    struct err err;
    assert_refused(try_url(url, URLS_ANY, &err), err, ERR_INVALID_REQUEST, "client must send the bytes");
    assert_refused(try_url(path, URLS_ANY, &err), err, ERR_INVALID_REQUEST, "client must send the bytes");
    assert_refused(try_url("", URLS_ANY, &err), err, ERR_INVALID_REQUEST, "client must send the bytes");
}

/* It gives every request the same answer. With none it says nothing, and sets `cancelled`. */
struct server {
    int listener, port;
    char *url;
    pthread_t thread;
    struct buf answer;
    atomic_int visits;
    atomic_bool cancelled, saw_secret;
};

static void *serve(void *context)
{
    struct server *server = context;
    for (int fd; (fd = accept(server->listener, NULL, NULL)) >= 0; close(fd)) {
        char request[4096] = { 0 };
        server->visits++;
        recv(fd, request, sizeof request - 1, 0);
        if (strcasestr(request, "authorization") || strcasestr(request, "cookie"))
            server->saw_secret = true;
        if (server->answer.size) {
            send(fd, server->answer.at, server->answer.size, MSG_NOSIGNAL);
        } else {
            server->cancelled = true;
            recv(fd, request, 1, 0);
        }
    }
    return NULL;
}

static struct server *server_start(struct str answer)
{
    struct server *server = xcalloc(1, sizeof *server);
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    server->listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(server->listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(server->listener, 8), 0);
    getsockname(server->listener, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    server->port = ntohs(address.sin_port);
    server->url = xformat("http://127.0.0.1:%d/a.png?key=secret", server->port);
    buf_add(&server->answer, answer);
    pthread_create(&server->thread, NULL, serve, server);
    return server;
}

static void server_stop(struct server *server)
{
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->thread, NULL);
    close(server->listener);
    buf_done(&server->answer);
    free(server->url);
    free(server);
}

DEFINE_AUTO(server, server_stop);

#define HELLO BYTES("HTTP/1.0 200 OK\r\n\r\nhello")

static struct server *redirect_to(const char *url)
{
    AUTO_FREE char *answer = xformat("HTTP/1.0 302 Found\r\nSet-Cookie: a=b\r\nLocation: %s\r\n\r\nmoved", url);
    return server_start(str_of(answer));
}

static int try_get(const struct server *server, struct web_rules rules, const atomic_bool *cancelled, struct err *err)
{
    AUTO_BUF struct buf body = { 0 };
    return web_get(server->url, &rules, cancelled, &body, err);
}

TEST(a_url_is_fetched_with_no_credentials)
{
    AUTO(server) *last = server_start(HELLO);
    AUTO(server) *first = redirect_to(last->url);
    struct err err;
    setenv("HF_TOKEN", "secret", true);
    assert_ok(try_url(first->url, URLS_ANY, &err), err);
    assert_false(first->saw_secret || last->saw_secret);
}

TEST(loopback_is_reached_only_if_any_address_may_be)
{
    AUTO(server) *server = server_start(HELLO);
    AUTO_FREE char *as_number = xformat("HTTP://2130706433:%d/", server->port);
    struct err err;
    assert_refused(try_url(server->url, URLS_PUBLIC, &err), err, ERR_INVALID_REQUEST, "`media-urls = any`");
    assert_refused(try_url(as_number, URLS_PUBLIC, &err), err, ERR_INVALID_REQUEST, "not at a public address");
    assert_refused(try_url(server->url, URLS_NONE, &err), err, ERR_INVALID_REQUEST, "`media-urls = none`");
    assert_int_equal(server->visits, 0);
}

static int allowed_port;

static bool is_allowed(const struct sockaddr *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port) == allowed_port;
}

TEST(the_rule_holds_after_a_redirect)
{
    AUTO(server) *last = server_start(HELLO);
    AUTO(server) *first = redirect_to(last->url);
    struct err err;
    allowed_port = first->port;
    assert_refused(try_get(first, (struct web_rules){ is_allowed, 100 }, NULL, &err), err, ERR_INVALID_REQUEST,
                   "public");
    assert_int_equal(first->visits, 1);
    assert_int_equal(last->visits, 0);
}

TEST(a_proxy_is_used_only_where_there_is_no_rule)
{
    AUTO(server) *server = server_start(HELLO);
    AUTO(server) *proxy = server_start(HELLO);
    struct err err;
    AUTO_FREE char *url = xformat("http://127.0.0.1:%d", proxy->port);
    setenv("http_proxy", url, true);
    allowed_port = proxy->port;
    int ruled = try_get(server, (struct web_rules){ is_allowed, 100 }, NULL, &err);
    int unruled = try_url(server->url, URLS_ANY, &err);
    unsetenv("http_proxy");
    assert_true(ruled < 0 && unruled == 0);
    assert_int_equal(proxy->visits, 1);
    assert_int_equal(server->visits, 0);
}

TEST(redirects_are_bounded_and_stay_with_http)
{
    AUTO(server) *other = server_start(HELLO);
    AUTO_FREE char *url = xformat("ftp://127.0.0.1:%d/", other->port);
    AUTO(server) *astray = redirect_to(url);
    AUTO(server) *circle = redirect_to("/again");
    struct err err;
    assert_refused(try_url(astray->url, URLS_ANY, &err), err, ERR_NETWORK, "not of HTTP");
    assert_int_equal(other->visits, 0);
    assert_refused(try_url(circle->url, URLS_ANY, &err), err, ERR_NETWORK, "redirects");
    assert_int_equal(circle->visits, 11);
}

TEST(a_bad_answer_is_refused_without_showing_the_query)
{
    AUTO(server) *absent = server_start(BYTES("HTTP/1.0 404 Not Found\r\n\r\nhello"));
    AUTO(server) *cut = server_start(BYTES("HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nhello"));
    struct err err;
    assert_refused(try_url(absent->url, URLS_ANY, &err), err, ERR_NETWORK, "127.0.0.1 answered with HTTP 404");
    assert_refused(try_url(cut->url, URLS_ANY, &err), err, ERR_NETWORK, "cannot fetch from 127.0.0.1 (");
    assert_null(strstr(err.msg, "secret"));
}

TEST(the_size_is_bounded_as_stated_and_as_inflated)
{
    AUTO(server) *boast = server_start(BYTES("HTTP/1.0 200 OK\r\nContent-Length: 268435457\r\n\r\n"));
    AUTO(server) *zeros =
        server_start(BYTES("HTTP/1.0 200 OK\r\nContent-Encoding: "
                           "deflate\r\n\r\n\x78\x9c\x63\x60\x18\x05\xa3\x60\x14\x0c\x77\x00\x00\x03\xe8\x00\x01"));
    struct err err;
    assert_refused(try_url(boast->url, URLS_ANY, &err), err, ERR_INVALID_REQUEST, "over 268 MB");
    assert_ok(try_get(zeros, (struct web_rules){ .max_bytes = 1000 }, NULL, &err), err);
    assert_refused(try_get(zeros, (struct web_rules){ .max_bytes = 999 }, NULL, &err), err, ERR_INVALID_REQUEST,
                   "over 999 B");
}

TEST(a_silent_server_is_left_on_a_cancel_or_in_time)
{
    AUTO(server) *server = server_start(BYTES(""));
    struct err err;
    assert_refused(try_get(server, (struct web_rules){ NULL, 100 }, &server->cancelled, &err), err, ERR_CANCELLED,
                   "cancelled");
    assert_refused(try_get(server, (struct web_rules){ NULL, 100, 30 }, NULL, &err), err, ERR_NETWORK, "Timeout");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_networks_of_this_machine_are_not_public),
        cmocka_unit_test(addresses_are_told_apart_at_the_edges_of_each_range),
        cmocka_unit_test(data_is_taken_in_all_its_forms),
        cmocka_unit_test(any_bytes_come_back_however_they_are_written),
        cmocka_unit_test(local_files_are_never_read),
        cmocka_unit_test(a_url_is_fetched_with_no_credentials),
        cmocka_unit_test(loopback_is_reached_only_if_any_address_may_be),
        cmocka_unit_test(the_rule_holds_after_a_redirect),
        cmocka_unit_test(a_proxy_is_used_only_where_there_is_no_rule),
        cmocka_unit_test(redirects_are_bounded_and_stay_with_http),
        cmocka_unit_test(a_bad_answer_is_refused_without_showing_the_query),
        cmocka_unit_test(the_size_is_bounded_as_stated_and_as_inflated),
        cmocka_unit_test(a_silent_server_is_left_on_a_cancel_or_in_time),
    };
    clearenv(); /* of any proxy */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
