#include "client/chat/message.h"

#include "client/chat/file_refs.h"
#include "client/term/console.h"
#include "client/term/input.h"
#include "client/term/units.h"
#include "proto/mime.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

/* A pasted listing could name hundreds of files, so the notices about them are limited. */
enum { MAX_NOTICES = 5 };

void message_clear(struct user_message *message)
{
    json_object_put(message->parts);
    *message = (struct user_message){ message->history };
}

static void add_part(struct user_message *message, const char *type, struct json_object *value)
{
    message->parts = message->parts ?: json_object_new_array();
    json_object_array_add(message->parts, json_set(json_set_text(NULL, "type", type), type, value));
    message->has_media |= !text_equal(type, "text");
}

void message_add_text(struct user_message *message, const char *text, size_t size)
{
    add_part(message, "text", json_object_new_string_len(text, (int)size));
}

static double media_bytes(const struct json_object *parts)
{
    double bytes = 0;
    for (size_t i = 0; i < json_length(parts); i++) {
        const struct json_object *part = json_item(parts, i);
        bytes += json_object_get_string_len(json_get(json_get(part, json_text(part, "type", "")), "data"));
    }
    return bytes;
}

static int check_size(const struct user_message *message, const char *name, double size)
{
    double earlier = 0;
    for (size_t i = 0; i < json_length(message->history); i++)
        earlier += media_bytes(json_get(json_item(message->history, i), "content"));
    double others = earlier + media_bytes(message->parts);
    if (size + others < WIRE_MAX_BYTES)
        return 0;
    if (size >= WIRE_MAX_BYTES)
        return failure("%s has %s, and a request's limit is %d MiB; shorten it, or scale it down", name,
                       units_bytes(size).text, WIRE_MAX_BYTES >> 20);
    return failure("%s and the %s attached before it are over a request's limit of %d MiB; %s", name,
                   units_bytes(others).text, WIRE_MAX_BYTES >> 20,
                   earlier > 0 ? "start afresh with /clear" : "send fewer or smaller files");
}

/* A GIF counts as a video, since only the daemon's video decoder reads one. */
static enum medium medium_of_bytes(const struct buf *bytes)
{
    const char *type = mime_of(bytes->at, bytes->size) ?: "";
    enum medium medium = 0;
    while (medium < MEDIUM_COUNT && !starts_with(type, medium_name(medium)))
        medium++;
    return text_equal(type, "image/gif") ? MEDIUM_VIDEO : medium;
}

static int attach_bytes(struct user_message *message, const char *name, enum medium medium, const struct buf *bytes)
{
    if (check_size(message, name, (double)bytes->size))
        return STATUS_FAILED;
    add_part(message, medium_part(medium),
             json_set(json_set_text(NULL, "filename", basename(name)), "data", wire_bytes(bytes->at, bytes->size)));
    console_note("Attached %s (%s, %s).", name, medium_name(medium), units_bytes((double)bytes->size).text);
    return 0;
}

static int attach_file(struct user_message *message, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return failure("cannot read %s: %s", path, strerror(errno));
    AUTO_BUF struct buf bytes = { 0 };
    int status;
    if ((status = check_size(message, path, (double)file.st_size)) || (status = input_read_bytes(fd, path, &bytes)))
        return status;
    if (bytes.size == 0)
        return failure("%s is empty", path);
    enum medium medium = file_ref_medium(path);
    if (medium == MEDIUM_COUNT && (medium = medium_of_bytes(&bytes)) == MEDIUM_COUNT)
        return failure("%s is not an image, a video or a sound; if it is text, pipe or paste it in", path);
    return attach_bytes(message, path, medium, &bytes);
}

static bool is_there(const char *path)
{
    return access(path, F_OK) == 0;
}

int message_attach(struct user_message *message, const char *name)
{
    if (!file_ref_is_link(name)) {
        AUTO_FREE char *path = file_ref_find(name, is_there);
        return attach_file(message, path ?: name);
    }
    enum medium medium = file_ref_medium(name) < MEDIUM_COUNT ? file_ref_medium(name) : MEDIUM_IMAGE;
    add_part(message, medium_part(medium), json_set_text(NULL, "url", name));
    console_note("Attached %s (%s).", name, medium_name(medium));
    return 0;
}

int message_take_piped(struct user_message *message, char **ret_text)
{
    static const char NAME[] = "standard input";
    AUTO_BUF struct buf bytes = { 0 };
    int status = input_read_bytes(STDIN_FILENO, NAME, &bytes);
    if (status)
        return status;
    AUTO_FREE char *fault = input_fault(bytes.at, bytes.size);
    enum medium medium = medium_of_bytes(&bytes);
    if (fault)
        return medium < MEDIUM_COUNT ? attach_bytes(message, NAME, medium, &bytes) : failure("%s %s", NAME, fault);
    input_clean(bytes.at);
    *ret_text = TAKE(bytes.at);
    return 0;
}

static bool is_regular_file(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

/* Returns why a named file is not attached, or NULL. Naming one never sends it off the machine or fetches a link. */
static char *reason_not_attached(const struct file_ref *file_ref, const struct session *session, bool chats)
{
    static const char *const things[MEDIUM_COUNT] = { "images", "video", "sound" };
    const char *way = chats ? "/attach" : "--attach";
    bool remote = json_get(json_get(session->model, "settings"), "remote");
    if (session->plain)
        return xformat("plain completion takes only text");
    if (file_ref->kind == FILE_REF_MISSING)
        return xformat("there is no such file");
    if (!remote && !json_has_text(json_get(session->model, "capabilities"), medium_name(file_ref->medium)))
        return xformat("it cannot take %s", things[file_ref->medium]);
    if (file_ref->kind == FILE_REF_LINK)
        return xformat("a link is fetched only with %s", way);
    return remote ? xformat("a file goes to another server only with %s", way) : NULL;
}

int message_add_typed(struct user_message *message, const struct session *session, const char *text)
{
    size_t copied = 0;
    int notices = 0, status = 0;
    for (struct file_ref file_ref = { 0 }; !status && file_ref_next(text, file_ref.end, is_regular_file, &file_ref);) {
        AUTO_FREE char *path = file_ref.path;
        AUTO_FREE char *reason = reason_not_attached(&file_ref, session, message->history != NULL);
        if (!reason) {
            message_add_text(message, text + copied, file_ref.begin - copied);
            copied = file_ref.end;
            status = attach_file(message, path);
        } else if (++notices <= MAX_NOTICES) {
            console_note("The model gets only the name of %.*s: %s.", (int)(file_ref.end - file_ref.begin),
                         text + file_ref.begin, reason);
        }
    }
    if (notices > MAX_NOTICES)
        console_note("It gets only the names of %d more.", notices - MAX_NOTICES);
    if (status == STATUS_FAILED)
        console_note("To send just a file's name, put it between backticks.");
    message_add_text(message, text + copied, strlen(text + copied));
    return status;
}

/* Blank text between and around media is dropped: it is only what a terminal adds to a dropped file. */
struct json_object *message_content(const struct user_message *message)
{
    AUTO(json_object) *parts = json_object_new_array();
    AUTO_BUF struct buf whole = { 0 };
    for (size_t i = 0; i < json_length(message->parts); i++) {
        struct json_object *part = json_item(message->parts, i);
        const char *text = json_text(part, "text", "");
        buf_add(&whole, str_of(text));
        if (!json_get(part, "text") || text[strspn(text, " \t\n")])
            json_object_array_add(parts, json_object_get(part));
    }
    return message->has_media ? TAKE(parts) : json_from_str(buf_str(&whole));
}
