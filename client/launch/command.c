#include "client/launch/command.h"

#include "client/term/console.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>

struct command command_new(const char *program)
{
    struct command command = { json_object_new_array(), json_object_new_object() };
    command_add(&command, "%s", program);
    return command;
}

void command_done(struct command *command)
{
    json_object_put(command->words);
    json_object_put(command->variables);
}

void command_add(struct command *command, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *word = xvformat(fmt, args);
    va_end(args);
    json_object_array_add(command->words, json_object_new_string(word));
}

void command_set(struct command *command, const char *name, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *value = xvformat(fmt, args);
    va_end(args);
    json_set_text(command->variables, name, value);
}

void command_unset(struct command *command, const char *name)
{
    json_set(command->variables, name, NULL);
}

bool command_exists(const char *program)
{
    AUTO_FREE char *folders = xstrdup(getenv("PATH") ?: "/bin:/usr/bin");
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = xformat("%s/%s", *folder ? folder : ".", program);
        struct stat file;
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static void print_quoted(const char *before, const char *word)
{
    static const char PLAIN[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-";
    bool plain = *word && *word != '=' && !word[strspn(word, PLAIN)];
    AUTO_BUF struct buf text = { 0 };
    for (; *word; word++)
        buf_add(&text, *word == '\'' ? str_of("'\\''") : (struct str){ word, 1 });
    console_print(plain ? "%s%s" : "%s'%s'", before, buf_str(&text).at);
}

void command_print(const struct command *command)
{
    json_object_object_foreach (command->variables, name, value) {
        console_print("%s %s", value ? "export" : "unset", name);
        if (value)
            print_quoted("=", json_as_text(value));
        console_print("\n");
    }
    for (size_t i = 0; i < json_length(command->words); i++)
        print_quoted(i > 0 ? " " : "", json_as_text(json_item(command->words, i)));
    console_print("\n");
}

int command_exec(const struct command *command)
{
    json_object_object_foreach (command->variables, name, value) {
        if (value)
            setenv(name, json_as_text(value), true);
        else
            unsetenv(name);
    }
    AUTO_FREE const char **argv = xcalloc(json_length(command->words) + 1, sizeof *argv);
    for (size_t i = 0; i < json_length(command->words); i++)
        argv[i] = json_as_text(json_item(command->words, i));
    console_clear_status();
    signal(SIGPIPE, SIG_DFL); /* console_open() ignores these two, and exec would keep that */
    signal(SIGXFSZ, SIG_DFL);
    const char *program = json_as_text(json_item(command->words, 0));
    execvp(program, (char *const *)argv);
    return failure("cannot start %s: %s", program, strerror(errno));
}
