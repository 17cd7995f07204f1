#include "media/file_type.h"

enum { HEAD_BYTES = 1024, WAV_TAG_MP3 = 0x55 };

/* A frame of MPEG audio, bare or in a WAV. Its layer is 0 only in AAC, and text in UTF-16 starts with FF FE. */
static bool is_mp3(struct str head)
{
    const uint8_t *at = (const uint8_t *)head.at;
    if (!mime_begins(head.at, head.size, "RIFF????WAVE"))
        return head.size >= 2 && at[0] == 0xff && at[1] >= 0xe0 && at[1] < 0xfe && (at[1] & 6);
    const uint8_t *format = memmem(at, head.size, "fmt ", 4);
    return format && at + head.size - format >= 10 && format[8] == WAV_TAG_MP3 && format[9] == 0;
}

static const char *name_of_markup(struct str head)
{
    char text[HEAD_BYTES + 1] = { 0 };
    memcpy(text, head.at, head.size);
    if (text[strspn(text, " \t\r\n")] != '<')
        return NULL;
    if (strcasestr(text, "<html") || strcasestr(text, "<!doctype html"))
        return "an HTML page";
    return strstr(text, "<svg") ? "an SVG drawing" : "an XML or HTML document";
}

struct file_type file_type_of(struct str file)
{
    if (file.size == 0)
        return (struct file_type){ "empty" };
    struct str head = { file.at, MIN(file.size, HEAD_BYTES) };
    if (is_mp3(head))
        return (struct file_type){ "an MP3 file", DECODER_MPG123 };
    const struct file_signature *signature = mime_signature(head.at, head.size);
    if (signature)
        return (struct file_type){ signature->name, signature->decoder };
    const char *markup = name_of_markup(str_without_bom(head));
    return (struct file_type){ markup, markup ? DECODER_NONE : DECODER_FFMPEG };
}

int file_type_refuse(struct str file, const char *wanted, struct err *err)
{
    const char *name = file_type_of(file).name;
    return err_set(err, file.size && name ? ERR_UNSUPPORTED : ERR_INVALID_REQUEST, "the file is %s; send %s",
                   name ?: "in no known format", wanted);
}
