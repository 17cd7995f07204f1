#include "proto/conf.h"

#include "proto/paths.h"
#include "proto/util/mem.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

struct reading {
    FILE *file;
    conf_fn *take;
    void *context;
    struct conf_fault *fault;
    int line;
};

char *conf_path(void)
{
    return paths_xdg("XDG_CONFIG_HOME", ".config", "moe/moed.conf");
}

static char *stop(struct reading *reading, const char *cause)
{
    reading->fault->line = reading->line;
    snprintf(reading->fault->text, sizeof reading->fault->text, "%s", cause);
    return NULL;
}

/* A line may end with LF, CRLF or CR, and each comes as LF. */
static int next_byte(FILE *file)
{
    int byte = getc(file);
    if (byte != '\r')
        return byte;
    if ((byte = getc(file)) != '\n')
        ungetc(byte, file);
    return '\n';
}

/* inih would cut a long line short, and take an indented one for more of the last value. */
static char *next_line(char *out, int room, void *context)
{
    struct reading *reading = context;
    if (*reading->fault->text)
        return NULL;
    int size = 0, byte = 0;
    reading->line++;
    while (byte != '\n' && (byte = next_byte(reading->file)) != EOF) {
        if (byte == 0)
            return stop(reading, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
        if (size + 2 >= room)
            return stop(reading, "the line is too long");
        if (size > 0 || (byte != ' ' && byte != '\t'))
            out[size++] = (char)byte;
    }
    out[size] = '\0';
    return ferror(reading->file) ? stop(reading, strerror(errno)) : size ? out : NULL;
}

/* inih takes " ;" for the start of a comment, but not " #". A path may have a # in it, so there the comment also needs
 * a space after its #. */
static void cut_comment(char *value)
{
    for (char *mark = value; *value && (mark = strchr(mark + 1, '#'));) {
        if (isblank((unsigned char)mark[-1]) && (*value != '/' || !mark[1] || isblank((unsigned char)mark[1]))) {
            while (isblank((unsigned char)mark[-1]))
                mark--;
            *mark = '\0';
            return;
        }
    }
}

static bool may_hold_comment(const char *path)
{
    return strstr(path, " #") || strstr(path, "# ") || strstr(path, " //") || path[strlen(path) - 1] == ';';
}

static int on_setting(void *context, UNUSED const char *section, const char *name, const char *value)
{
    struct reading *reading = context;
    AUTO_FREE char *text = strncmp(value, "~/", 2) == 0 ? paths_in_home(value + 2) : xstrdup(value);
    bool exists = *text == '/' && access(text, F_OK) == 0; /* such a path is meant just as it is written */
    if (!exists)
        cut_comment(text);
    if (*text == '"' || *text == '\'')
        stop(reading, "leave out the quotes");
    else if (strstr(name, "\u00a0") || (!exists && strstr(text, "\u00a0")))
        stop(reading, "it has a no-break space, as text pasted from a web page may; type a plain one");
    else if (*text == '/' && !exists && may_hold_comment(text))
        stop(reading, "this path seems to end in a comment. Start one with \" # \", or create the path if it is meant");
    else if (!reading->take(reading->context, name, text, reading->fault))
        reading->fault->line = reading->line;
    return true;
}

bool conf_read(const char *path, conf_fn *take, void *context, struct conf_fault *fault)
{
    struct reading reading = { fopen(path, "re"), take, context, fault };
    *fault = (struct conf_fault){ 0 };
    if (!reading.file)
        return errno == ENOENT || errno == ENOTDIR || stop(&reading, strerror(errno));
    reading.line = ini_parse_stream(next_line, &reading, on_setting, &reading);
    fclose(reading.file);
    if (reading.line > 0)
        stop(&reading, "this is not `name = value`, nor a comment that starts with #");
    return !*fault->text;
}

struct search {
    const char *name;
    char *value;
};

static bool consider(void *context, const char *name, const char *value, UNUSED struct conf_fault *fault)
{
    struct search *search = context;
    if (strcmp(name, search->name) == 0) {
        free(search->value);
        search->value = xstrdup(value);
    }
    return true;
}

char *conf_lookup(const char *name)
{
    AUTO_FREE char *path = conf_path();
    struct search search = { name };
    struct conf_fault ignored;
    if (!conf_read(path, consider, &search, &ignored))
        free(TAKE(search.value));
    return search.value;
}
