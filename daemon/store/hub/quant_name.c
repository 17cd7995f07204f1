#include "store/hub/quant_name.h"

#include "base/part_name.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#define DYNAMIC "UD-"

enum { MAX_TYPE = 5, MAX_VARIANT = 3 }; /* letters, as in MXFP4 and in _XXS */

static size_t word_size(struct str text, size_t at)
{
    size_t end = at;
    while (end < text.size && isalnum((unsigned char)text.at[end]))
        end++;
    return end - at;
}

static bool is_type(struct str word)
{
    char text[MAX_TYPE + 1];
    snprintf(text, sizeof text, "%.*s", STR_ARGS(word));
    return word.size <= MAX_TYPE && fnmatch("@(?(I|T)Q[1-8]?(K|K[SML])|?(B)F16|F32|FP16|FP32|MXFP4|NVFP4)", text,
                                            FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool is_dynamic(struct str text)
{
    return text.size > strlen(DYNAMIC) && strncasecmp(text.at, DYNAMIC, strlen(DYNAMIC)) == 0;
}

struct str quant_name_in(struct str text)
{
    struct str last = str_of("");
    for (size_t at = 0, end; at < text.size; at = end + 1) {
        size_t type_at = at + (is_dynamic((struct str){ text.at + at, text.size - at }) ? strlen(DYNAMIC) : 0);
        end = type_at + word_size(text, type_at);
        if (!is_type((struct str){ text.at + type_at, end - type_at }))
            continue;
        while (end < text.size && text.at[end] == '_') {
            size_t size = word_size(text, end + 1);
            if (size == 0 || size > MAX_VARIANT)
                break;
            end += 1 + size;
        }
        last = (struct str){ text.at + at, end - at };
    }
    return last;
}

struct str quant_name_plain(struct str quant)
{
    size_t skipped = is_dynamic(quant) ? strlen(DYNAMIC) : 0;
    return (struct str){ quant.at + skipped, quant.size - skipped };
}

bool quant_name_has_words(struct str text, struct str words)
{
    for (size_t at = 0, end = words.size; end <= text.size; at++, end++)
        if ((at == 0 || strchr("-./", text.at[at - 1])) && (end == text.size || strchr("-./", text.at[end])) &&
            strncasecmp(text.at + at, words.at, words.size) == 0)
            return true;
    return false;
}

enum quant_kind quant_name_kind(const char *path)
{
    static const char *const DRAFTS[] = { "draft", "mtp", "eagle3", "dflash", "dspark" };
    const char *base = basename(path);
    /* NAME-Q4_K_M-imatrix.gguf is a model that was made with one. */
    if (!path_is_gguf(path) || part_name_is_auxiliary(path) ||
        (strcasestr(base, "imatrix") && !quant_name_in(str_of(base)).size))
        return QUANT_OTHER;
    enum quant_kind kind = QUANT_MODEL;
    for (size_t i = 0; i < COUNT(DRAFTS); i++) {
        struct str word = str_of(DRAFTS[i]);
        if (strncasecmp(base, word.at, word.size) == 0 && base[word.size] == '-')
            return QUANT_OTHER;
        if (quant_name_has_words(str_of(path), word))
            kind = QUANT_DOUBTFUL;
    }
    return kind;
}
