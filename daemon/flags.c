#include "flags.h"

#include "base/mem.h"
#include "base/str.h"
#include "proto/conf.h"
#include "proto/paths.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>

enum { MAX_THREADS = 1024 };

const char flags_usage[] = "Usage: moed [OPTIONS]\n"
                           "\n"
                           "Serves language models to `moe` and to editors, over a Unix socket.\n"
                           "\n"
                           "  --socket PATH       where to listen (MOE_SOCKET, else $XDG_RUNTIME_DIR/moe/moed.sock)\n"
                           "  --home DIR          where models are stored (MOE_HOME, else $XDG_DATA_HOME/moe)\n"
                           "  --device NAME       auto (the default), cuda or cpu\n"
                           "  --cpu-kernels NAME  auto, avx512, avx2, portable or reference\n"
                           "  --threads N         threads to compute with (the physical cores)\n"
                           "  --ram-budget SIZE   memory for models, such as 20G (90% of what is available)\n"
                           "  --vram-budget SIZE  the same on the GPU (what other programs leave, less a sixteenth)\n"
                           "  --expert-misses HOW cpu or copy, for experts that the GPU lacks (auto: the faster)\n"
                           "  --idle-exit TIME    stop after so long with no client and no model (systemd: 10m)\n"
                           "  --version, --help\n"
                           "\n"
                           "Each can also be a `name = value` line in ~/.config/moe/moed.conf.\n";

int flags_parse_size(const char *text, uint64_t *ret, struct err *err)
{
    static const char units[] = "KMGT";
    char *rest;
    double size = strtod(text, &rest);
    bool valid = rest > text && isdigit((unsigned char)*text);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    rest += unit != NULL;
    bool decimal = strcasecmp(rest, "B") == 0;
    valid = valid && (!*rest || decimal || (unit && strcasecmp(rest, "iB") == 0));
    size *= pow(decimal ? 1000 : 1024, unit ? (double)(unit - units + 1) : 0);
    if (!valid || !(size >= 1 && size < 0x1p62))
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a size such as 512M, 20G or 1.5GiB", text);
    *ret = (uint64_t)size;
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
    switch (flag) {
    case 's':
        return parse_path(value, &flags->socket, err);
    case 'H':
        return parse_path(value, &flags->home, err);
    case 'd':
        return parse_word(value, WORDS("auto", "cuda", "cpu"), &device->device, err);
    case 'e':
        return parse_word(value, WORDS("auto", "cpu", "copy"), &device->expert_misses, err);
    case 'k':
        return parse_word(value, WORDS("auto", "avx512", "avx2", "portable", "reference"), &device->cpu_kernels, err);
    case 't':
        return parse_threads(value, &device->threads, err);
    case 'i':
        return parse_time(value, &flags->idle_seconds, err);
    default:
        return flags_parse_size(value, flag == 'V' ? &device->vram_budget : &device->ram_budget, err);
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
    { "expert-misses", required_argument, NULL, 'e' },
    { "idle-exit", required_argument, NULL, 'i' },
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
    return *value == '/'
               ? 0
               : err_set(err, ERR_INVALID_REQUEST, "%s must be a path that starts with / or ~/, with no quotes", name);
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
    *ret = (struct flags){ .device = { "auto", "auto", "auto" }, .idle_seconds = -1 };
    struct err of_conf = { 0 };
    int conf_status = read_conf(ret, &of_conf);
    for (int flag, index; (flag = getopt_long(argc, argv, ":h", known, &index)) != -1;) {
        if (flag == '?' || flag == ':')
            return err_set(err, ERR_INVALID_REQUEST, flag == '?' ? "there is no option %s" : "%s needs a value",
                           argv[optind - 1]);
        if (flag == 'h' || flag == 'v')
            *(flag == 'h' ? &ret->help : &ret->version) = true;
        else if (apply(ret, flag, optarg, err) < 0)
            return err_wrap(err, "--%s", known[index].name);
    }
    if (optind < argc)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not an option; commands go to `moe`", argv[optind]);
    if (conf_status < 0 && !ret->help && !ret->version) {
        *err = of_conf;
        return -1;
    }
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
}
