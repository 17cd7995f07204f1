#include "flags.h"

#include "base/file.h"
#include "proto/conf.h"
#include "proto/paths.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>

enum { MAX_THREADS = 1024, MAX_KEY_BYTES = 4096, HTTP_TIMEOUT_SECONDS = 60 };

const char flags_usage[] =
    "Usage: moed [OPTIONS]\n"
    "\n"
    "Serves language models to `moe` and to editors, over a Unix socket.\n"
    "\n"
    "  --socket PATH       where to listen (MOE_SOCKET, else $XDG_RUNTIME_DIR/moe/moed.sock)\n"
    "  --home DIR          where models are stored (MOE_HOME, else $XDG_DATA_HOME/moe)\n"
    "  --device NAME       auto (the default), cuda or cpu\n"
    "  --cpu-kernels NAME  auto, avx512, avx2, portable or reference\n"
    "  --threads N         threads to compute with (the physical cores)\n"
    "  --ram-budget SIZE   memory for models, such as 20G (most of what other programs leave)\n"
    "  --vram-budget SIZE  the same on the GPU (what other programs leave, less a sixteenth)\n"
    "  --expert-misses HOW cpu or copy, for experts that the GPU lacks (auto: the faster)\n"
    "  --media-urls WHICH  addresses that media may be fetched from: public (the default), any or none\n"
    "  --prompt-cache-disk SIZE  keep so much of long prompts in the home, across restarts (off)\n"
    "  --idle-exit TIME    stop after so long with no client and no model (systemd: 10m)\n"
    "  --check             say what is wrong with moed.conf and these flags, and do not start\n"
    "  --check-registry    say whether the home's registry.db is damaged, and do not start\n"
    "  --check-gpu         check and time the GPU, and do not start\n"
    "  --version, --help\n"
    "\n"
    "  --http [HOST:]PORT           also serve OpenAI's API; HOST is 127.0.0.1 unless given (off)\n"
    "  --api-key-file PATH          holds a key that HTTP then asks for; needed off loopback\n"
    "  --api-key KEY                the key itself, for moed.conf: other users can see a flag\n"
    "  --http-hosts LIST            names of this machine, beyond localhost and IP addresses\n"
    "  --http-origins LIST          web pages that may use it, such as http://localhost:* (none)\n"
    "  --http-timeout TIME          for a client to send a request, or to read on (60s)\n"
    "  --default-model NAME         for a request over HTTP that names none\n"
    "  --default-infill-model NAME  the same for /infill\n"
    "\n"
    "Each can also be a `name = value` line in ~/.config/moe/moed.conf.\n";

int flags_parse_size(const char *text, uint64_t *ret, struct err *err)
{
    uint64_t size = size_parse(text);
    if (!size)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a size such as 512M, 20G or 1.5GiB", text);
    *ret = size;
    return 0;
}

static int parse_threads(const char *text, int *ret, struct err *err)
{
    char *rest;
    long count = strtol(text, &rest, 10);
    if (*rest || count < 1 || count > MAX_THREADS)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a number from 1 to %d", text, MAX_THREADS);
    *ret = (int)count;
    return 0;
}

static int parse_path(const char *text, char **ret, struct err *err)
{
    if (!*text)
        return err_set(err, ERR_INVALID_REQUEST, "the path is empty");
    free(*ret);
    *ret = xstrdup(text);
    return 0;
}

/* An empty text unsets it. A comment that was left in the text would be taken for part of a name. */
static int parse_text(const char *text, char **ret, struct err *err)
{
    if (strchr(text, '#') && *text != '/')
        return err_set(err, ERR_INVALID_REQUEST, "a comment needs a value and a space before it, or a line to itself");
    free(*ret);
    *ret = *text ? xstrdup(text) : NULL;
    return 0;
}

/* The message must not show it. */
static int parse_key(struct str text, char **ret, struct err *err)
{
    for (text = str_without_bom(text); text.size > 0 && isspace((unsigned char)text.at[text.size - 1]);)
        text.size--;
    bool printable = text.size > 0;
    for (size_t i = 0; i < text.size; i++)
        printable &= text.at[i] > ' ' && text.at[i] <= '~';
    if (!printable)
        return err_set(err, ERR_INVALID_REQUEST, "a key is one word of ASCII, as `openssl rand -hex 16` makes");
    free(*ret);
    *ret = xstrndup(text.at, text.size);
    return 0;
}

static int read_key(const char *path, char **ret, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    if (file_read(path, MAX_KEY_BYTES, &text, err) < 0 || parse_key(buf_str(&text), ret, err) < 0)
        return err_wrap(err, "%s", path);
    return 0;
}

/* Seconds, or a number with s, m or h. */
static int parse_time(const char *text, double *ret, struct err *err)
{
    char *rest;
    double count = strtod(text, &rest);
    double unit = !*rest || strcmp(rest, "s") == 0 ? 1
                  : strcmp(rest, "m") == 0         ? 60
                  : strcmp(rest, "h") == 0         ? 3600
                                                   : 0;
    if (strcmp(text, "never") == 0)
        count = 0;
    else if (!isdigit((unsigned char)*text) || !unit || !(count * unit >= 0.001 && count * unit < 1e9))
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a time such as 90s, 10m or 2h, nor never", text);
    *ret = count * unit;
    return 0;
}

/* `words` is a list that ends with NULL, of texts that last. */
static int parse_word(const char *text, const char *const *words, const char **ret, struct err *err)
{
    AUTO_BUF struct buf list = { 0 };
    for (const char *const *word = words; *word; word++) {
        buf_format(&list, "%s%s", word == words ? "" : word[1] ? ", " : " or ", *word);
        if (strcmp(text, *word) == 0) {
            *ret = *word;
            return 0;
        }
    }
    return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not %s", text, list.at);
}

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static int apply(struct flags *flags, int flag, const char *value, struct err *err)
{
    struct device_options *device = &flags->device;
    struct http_config *http = &flags->http;
    switch (flag) {
    case 's':
        return parse_path(value, &flags->socket, err);
    case 'H':
        return parse_path(value, &flags->home, err);
    case 'd':
        return parse_word(value, WORDS("auto", "cuda", "cpu"), &device->device, err);
    case 'U':
        return parse_word(value, WORDS("public", "any", "none"), &device->media_urls, err);
    case 'e':
        return parse_word(value, WORDS("auto", "cpu", "copy"), &device->expert_misses, err);
    case 'k':
        return parse_word(value, WORDS("auto", "avx512", "avx2", "portable", "reference"), &device->cpu_kernels, err);
    case 't':
        return parse_threads(value, &device->threads, err);
    case 'i':
        return parse_time(value, &flags->idle_seconds, err);
    case 'r':
    case 'V':
        return flags_parse_size(value, flag == 'V' ? &device->vram_budget : &device->ram_budget, err);
    case 'P':
        device->prompt_cache_disk = 0;
        return strcmp(value, "off") == 0 ? 0 : flags_parse_size(value, &device->prompt_cache_disk, err);
    case 'a':
        return address_parse(value, &http->address, err);
    case 'K':
        return parse_key(str_of(value), &http->key, err);
    case 'F':
        return read_key(value, &http->key, err);
    case 'T':
        return parse_time(value, &http->timeout_seconds, err);
    case 'n':
        return parse_text(value, &http->hosts, err);
    case 'o':
        return parse_text(value, &http->origins, err);
    default:
        return parse_text(value, flag == 'm' ? &http->default_model : &http->default_infill_model, err);
    }
}

static const struct option known[] = {
    { "socket", required_argument, NULL, 's' },
    { "home", required_argument, NULL, 'H' },
    { "device", required_argument, NULL, 'd' },
    { "cpu-kernels", required_argument, NULL, 'k' },
    { "threads", required_argument, NULL, 't' },
    { "ram-budget", required_argument, NULL, 'r' },
    { "vram-budget", required_argument, NULL, 'V' },
    { "media-urls", required_argument, NULL, 'U' },
    { "expert-misses", required_argument, NULL, 'e' },
    { "prompt-cache-disk", required_argument, NULL, 'P' },
    { "idle-exit", required_argument, NULL, 'i' },
    { "http", required_argument, NULL, 'a' },
    { "api-key", required_argument, NULL, 'K' },
    { "api-key-file", required_argument, NULL, 'F' },
    { "http-hosts", required_argument, NULL, 'n' },
    { "http-origins", required_argument, NULL, 'o' },
    { "http-timeout", required_argument, NULL, 'T' },
    { "default-model", required_argument, NULL, 'm' },
    { "default-infill-model", required_argument, NULL, 'M' },
    { "check", no_argument, NULL, 'c' },
    { "check-registry", no_argument, NULL, 'R' },
    { "check-gpu", no_argument, NULL, 'G' },
    { "version", no_argument, NULL, 'v' },
    { "help", no_argument, NULL, 'h' },
    { 0 },
};

/* The two paths are only checked, since the environment comes between the flags and the file: see paths.h. */
static int apply_setting(struct flags *flags, const char *name, const char *value, struct err *err)
{
    AUTO_BUF struct buf names = { 0 };
    const struct option *option = known;
    for (; option->has_arg && strcmp(option->name, name) != 0; option++)
        buf_format(&names, "%s%s", option == known ? "" : ", ", option->name);
    if (!option->has_arg)
        return err_set(err, ERR_INVALID_REQUEST, "there is no setting \"%s\"; there are %s", name, names.at);
    if (option->val != 's' && option->val != 'H')
        return apply(flags, option->val, value, err) < 0 ? err_wrap(err, "%s", name) : 0;
    return *value == '/' ? 0 : err_set(err, ERR_INVALID_REQUEST, "%s must be a path that starts with / or ~/", name);
}

static bool take_setting(void *flags, const char *name, const char *value, struct conf_fault *fault)
{
    struct err err;
    if (apply_setting(flags, name, value, &err) < 0)
        snprintf(fault->text, sizeof fault->text, "%s", err.msg);
    return !*fault->text;
}

static int read_conf(struct flags *flags, struct err *err)
{
    AUTO_FREE char *path = conf_path();
    struct conf_fault fault;
    if (conf_read(path, take_setting, flags, &fault))
        return 0;
    return fault.line ? err_set(err, ERR_INVALID_REQUEST, "%s, line %d: %s", path, fault.line, fault.text)
                      : err_set(err, ERR_IO, "cannot read %s: %s", path, fault.text);
}

int flags_parse(int argc, char **argv, struct flags *ret, struct err *err)
{
    *ret = (struct flags){ .device = { "auto", "auto", "auto", "public" },
                           .http.timeout_seconds = HTTP_TIMEOUT_SECONDS,
                           .idle_seconds = -1 };
    struct err of_conf = { 0 };
    int conf_status = read_conf(ret, &of_conf);
    for (int flag, index; (flag = getopt_long(argc, argv, ":h", known, &index)) != -1;) {
        if (flag == '?' || flag == ':')
            return err_set(err, ERR_INVALID_REQUEST, flag == '?' ? "there is no option %s" : "%s needs a value",
                           argv[optind - 1]);
        if (!strchr("cRGhv", flag) && apply(ret, flag, optarg, err) < 0)
            return err_wrap(err, "--%s", known[index].name);
        ret->check |= flag == 'c';
        ret->check_registry |= flag == 'R';
        ret->check_gpu |= flag == 'G';
        ret->help |= flag == 'h';
        ret->version |= flag == 'v';
    }
    if (optind < argc)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not an option; commands go to `moe`", argv[optind]);
    if (conf_status < 0 && !ret->help && !ret->version)
        return err_copy(err, &of_conf);
    if (!ret->home)
        ret->home = paths_home();
    if (!ret->socket)
        ret->socket = paths_socket(ret->home);
    return 0;
}

void flags_done(struct flags *flags)
{
    free(flags->socket);
    free(flags->home);
    free(flags->http.hosts);
    free(flags->http.origins);
    free(flags->http.key);
    free(flags->http.default_model);
    free(flags->http.default_infill_model);
}
