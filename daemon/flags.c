#include "flags.h"

#include "base/mem.h"
#include "base/str.h"
#include "proto/paths.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>

enum { MAX_THREADS = 1024 };

const char flags_usage[] = "Usage: moed [OPTIONS]\n"
                           "\n"
                           "Serves language models to `moe` and to editors, over a Unix socket.\n"
                           "\n"
                           "  --socket PATH       where to listen (MOE_SOCKET, else $XDG_RUNTIME_DIR/moe/moed.sock)\n"
                           "  --home DIR          where models are stored (MOE_HOME, else $XDG_DATA_HOME/moe)\n"
                           "  --device NAME       auto, cuda or cpu\n"
                           "  --cpu-kernels NAME  auto, avx512, avx2, portable or reference\n"
                           "  --threads N         threads to compute with (the physical cores)\n"
                           "  --ram-budget SIZE   memory for models, such as 20G (90% of what is available)\n"
                           "  --vram-budget SIZE  the same on the GPU (what other programs leave, less a sixteenth)\n"
                           "  --expert-misses HOW auto, cpu or copy: what becomes of experts that the GPU lacks\n"
                           "  --version, --help\n";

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

static int apply(struct flags *flags, int flag, const char *value, struct err *err)
{
    switch (flag) {
    case 's':
        return parse_path(value, &flags->socket, err);
    case 'H':
        return parse_path(value, &flags->home, err);
    case 'd':
        flags->device.device = value;
        if (strcmp(value, "auto") != 0 && strcmp(value, "cpu") != 0 && strcmp(value, "cuda") != 0)
            return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a device; use auto, cuda or cpu", value);
        return 0;
    case 'e':
        flags->device.expert_misses = value;
        if (strcmp(value, "auto") != 0 && strcmp(value, "cpu") != 0 && strcmp(value, "copy") != 0)
            return err_set(err, ERR_INVALID_REQUEST, "\"%s\" is not a way; use auto, cpu or copy", value);
        return 0;
    case 'V':
        return flags_parse_size(value, &flags->device.vram_budget, err);
    case 'k':
        flags->device.cpu_kernels = value;
        return 0;
    case 't':
        return parse_threads(value, &flags->device.threads, err);
    default:
        return flags_parse_size(value, &flags->device.ram_budget, err);
    }
}

int flags_parse(int argc, char **argv, struct flags *ret, struct err *err)
{
    static const struct option known[] = {
        { "socket", required_argument, NULL, 's' },
        { "home", required_argument, NULL, 'H' },
        { "device", required_argument, NULL, 'd' },
        { "cpu-kernels", required_argument, NULL, 'k' },
        { "threads", required_argument, NULL, 't' },
        { "ram-budget", required_argument, NULL, 'r' },
        { "vram-budget", required_argument, NULL, 'V' },
        { "expert-misses", required_argument, NULL, 'e' },
        { "version", no_argument, NULL, 'v' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };
    *ret = (struct flags){ .device = { "auto", "auto", "auto" } };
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
