/* A name may hold spaces, and prose holds apostrophes, so no rule says where a name begins. But it ends in a known
 * extension, and from there each earlier word is tried as its start. The longest that is a file wins. */
#include "client/chat/file_refs.h"

#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <ctype.h>
#include <limits.h>

static const char SPACE[] = " \t\n", PUNCTUATION[] = ".,;:?!)]'\"";

/* Image formats that the daemon cannot decode are listed too, since its error says what to do. */
static const char *const EXTENSIONS[MEDIUM_COUNT] = {
    [MEDIUM_IMAGE] = " jpg jpeg png webp heic heif avif bmp tif tiff ",
    [MEDIUM_VIDEO] = " mp4 m4v mov mkv webm avi mpg mpeg mts m2ts 3gp flv wmv ogv gif ",
    [MEDIUM_SOUND] = " wav mp3 flac ogg oga opus m4a aac aif aiff weba wma ",
};

static bool is_one_of(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool is_beyond_ascii(char letter)
{
    return letter & 0x80;
}

/* Reads the letters and digits that follow a dot. */
static enum medium read_extension(const char *dot, const char **ret_end)
{
    char word[8] = " ";
    size_t size = 1;
    for (; size < sizeof word - 2 && !is_beyond_ascii(dot[size]) && isalnum(dot[size]); size++)
        word[size] = dot[size];
    word[size] = ' ';
    *ret_end = dot + size;
    enum medium medium = 0;
    while (medium < MEDIUM_COUNT && !strcasestr(EXTENSIONS[medium], word))
        medium++;
    return medium;
}

bool file_ref_is_link(const char *name)
{
    return starts_with_nocase(name, "http://") || starts_with_nocase(name, "https://");
}

enum medium file_ref_medium(const char *name)
{
    size_t size = file_ref_is_link(name) ? strcspn(name, "?#") : strlen(name);
    const char *dot = memrchr(name, '.', size), *end = NULL;
    enum medium medium = dot ? read_extension(dot, &end) : MEDIUM_COUNT;
    return end == name + size ? medium : MEDIUM_COUNT;
}

/* Returns the name without its quotes and backslashes, or NULL unless a shell would take it for one word. */
static char *shell_word(const char *name)
{
    AUTO_FREE char *word = xstrdup(name);
    char *out = word, quote = 0;
    for (const char *at = name; *at; at++) {
        if (*at == '\\' && at[1] && (!quote || (quote == '"' && is_one_of(at[1], "\"\\$`"))))
            *out++ = *++at;
        else if (quote ? *at == quote : is_one_of(*at, "'\""))
            quote ^= *at;
        else if (!quote && is_one_of(*at, SPACE))
            return NULL;
        else
            *out++ = *at;
    }
    *out = 0;
    return quote ? NULL : TAKE(word);
}

static char *percent_decoded(const char *text)
{
    char *plain = xstrdup(text), *out = plain;
    for (const char *at = text; *at; at++) {
        bool escaped = *at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        char byte = escaped ? (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16) : 0;
        *out++ = byte ?: *at;
        at += byte ? 2 : 0;
    }
    *out = 0;
    return plain;
}

static char *expanded(const char *word)
{
    const char *home = getenv("HOME");
    if (starts_with_nocase(word, "file:///") || starts_with_nocase(word, "file://localhost/"))
        return percent_decoded(strchr(word + strlen("file://"), '/'));
    return home && starts_with_nocase(word, "~/") ? xformat("%s%s", home, word + 1) : xstrdup(word);
}

static char *if_it_exists(const char *word, file_test *exists)
{
    AUTO_FREE char *path = word ? expanded(word) : NULL;
    return path && exists(path) ? TAKE(path) : NULL;
}

char *file_ref_find(const char *name, file_test *exists)
{
    AUTO_FREE char *word = shell_word(name);
    return if_it_exists(name, exists) ?: if_it_exists(word, exists);
}

/* Whether a name can start at `at`. A terminal puts no space before a dropped file, and some writing systems have none
 * after their punctuation. */
static bool can_start(const char *text, const char *at)
{
    if (at > text && is_one_of(at[-1], "(["))
        at--;
    else if (at > text && (is_one_of(at[-1], "?!:") || is_beyond_ascii(at[-1])))
        return is_one_of(at[is_one_of(*at, "'\"")], "/~.") || starts_with_nocase(at, "file:");
    return at == text || is_one_of(at[-1], SPACE);
}

static bool can_end(const char *at)
{
    at += strspn(at, PUNCTUATION);
    return !*at || is_one_of(*at, SPACE) || is_beyond_ascii(*at);
}

/* Whether to warn that no such file exists. A name such as *.png or url(logo.png is not worth a warning. */
static bool looks_like_path(const char *name)
{
    AUTO_FREE char *word = shell_word(name);
    return (word || !strpbrk(name, SPACE)) && !strpbrk(name, "*=<[{$") && (!strchr(name, '(') || strchr(name, ')'));
}

/* Finds the start of a name, no earlier than `first`, whose extension runs from `dot` to `end`. */
static bool find_start(const char *text, const char *first, const char *dot, const char *end, file_test *exists,
                       struct file_ref *file_ref)
{
    bool quoted = is_one_of(*end, "'\""), plausible = false;
    for (const char *at = dot - MIN(dot - first, PATH_MAX); at < dot; at++) {
        if (!can_start(text, at) || is_one_of(*at, SPACE))
            continue;
        /* A quote after the extension may belong to the name or to the sentence. */
        for (const char *stop = end + quoted; stop >= end; stop--) {
            AUTO_FREE char *name = xstrndup(at, (size_t)(stop - at));
            char *path = file_ref_find(name, exists);
            if (path || (!plausible && looks_like_path(name))) {
                *file_ref = (struct file_ref){ path ? FILE_REF_FILE : FILE_REF_MISSING, file_ref->medium,
                                               (size_t)(at - text), (size_t)(stop - text), path };
                plausible = true;
            }
            if (path)
                return true;
        }
    }
    return plausible;
}

/* The size of the code span that opens with the backticks at `at`, or of the backticks alone if it never closes. */
static size_t code_size(const char *at)
{
    size_t marks = strspn(at, "`");
    AUTO_FREE char *fence = xformat("%.*s", (int)marks, at);
    const char *closing = strstr(at + marks, fence);
    return (closing ? (size_t)(closing - at) : 0) + marks;
}

static struct file_ref read_link(const char *text, const char *at)
{
    size_t size = strcspn(at, SPACE), begin = (size_t)(at - text);
    while (is_one_of(at[size - 1], PUNCTUATION))
        size--;
    AUTO_FREE char *link = xformat("%.*s", (int)size, at);
    return (struct file_ref){ FILE_REF_LINK, file_ref_medium(link), begin, begin + size };
}

bool file_ref_next(const char *text, size_t from, file_test *exists, struct file_ref *ret)
{
    for (const char *first = text + from, *at = first, *end; *at;) {
        if (*at == '`' || *at == '\n') {
            first = at += *at == '`' ? code_size(at) : 1;
        } else if (file_ref_is_link(at)) {
            *ret = read_link(text, at);
            if (ret->medium < MEDIUM_COUNT)
                return true;
            first = at = text + ret->end;
        } else if (*at == '.' && at > first && !is_one_of(at[-1], SPACE) &&
                   (ret->medium = read_extension(at, &end)) < MEDIUM_COUNT && can_end(end)) {
            if (find_start(text, first, at, end, exists, ret))
                return true;
            first = at = end;
        } else {
            at++;
        }
    }
    return false;
}
