#include "text/tokenizer/pattern.h"

#include "proto/util/mem.h"
#include "text/tokenizer/alphabet.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/oniguruma.h"
#include "text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_SOURCE = 8192, MAX_STACK = 512 << 20 };

struct pattern {
    pcre2_code *code;
    struct alphabet alphabet; /* empty for a fixed string, which is matched against the text itself */
};

struct pattern_matcher {
    struct budget *budget;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* made when the default of 32 KiB first runs out */
    size_t position;        /* at the latest callout */
};

static int compile(struct str source, struct pattern **ret, struct err *err)
{
    pcre2_compile_context *context = must_exist(pcre2_compile_context_create(NULL));
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int fault;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.at, source.size, PCRE2_UTF | PCRE2_MULTILINE, &fault, &offset, context);
    pcre2_compile_context_free(context);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(fault, reason, sizeof reason);
        return err_set(err, ERR_UNSUPPORTED, "the pattern is not supported: %s", reason);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where that fails or is forbidden, PCRE2 interprets */
    *ret = xcalloc(1, sizeof **ret);
    (*ret)->code = code;
    return 0;
}

static int compile_translation(const struct translation *translation, struct pattern **ret, struct err *err)
{
    struct alphabet alphabet = alphabet_of(translation->sets, translation->count);
    AUTO_BUF struct buf source = { 0 };
    for (size_t at = 0, set = 0; at < translation->source.size; at++) {
        if (translation->source.at[at] == *TRANSLATION_SET)
            alphabet_write_set(&alphabet, &translation->sets[set++], &source);
        else
            buf_add(&source, (struct str){ translation->source.at + at, 1 });
    }
    if (compile(buf_str(&source), ret, err) < 0) {
        alphabet_done(&alphabet);
        return -1;
    }
    (*ret)->alphabet = alphabet;
    return 0;
}

int pattern_of_regex(struct str regex, struct pattern **ret, struct err *err)
{
    AUTO_TRANSLATION struct translation translation = { 0 };
    return oniguruma_translate(regex, &translation, err) < 0 ? -1 : compile_translation(&translation, ret, err);
}

int pattern_of_class(enum unicode_class flag, bool repeated, struct pattern **ret, struct err *err)
{
    AUTO_TRANSLATION struct translation translation = { 0 };
    translation_of_class(flag, repeated, &translation);
    return compile_translation(&translation, ret, err);
}

int pattern_of_text(struct str text, struct pattern **ret, struct err *err)
{
    AUTO_BUF struct buf source = { 0 };
    for (size_t at = 0; at < text.size;)
        buf_format(&source, "\\x{%x}", unicode_next(text, &at));
    return compile(buf_str(&source), ret, err);
}

int pattern_load(struct json_object *stage, struct pattern **ret, struct err *err)
{
    struct json_object *pattern = json_get(stage, "pattern");
    bool is_regex = json_get(pattern, "Regex") != NULL;
    struct str source;
    if (field_text(pattern, is_regex ? "Regex" : "String", NULL, &source, err) < 0)
        return err_wrap(err, "pattern");
    if (source.size > MAX_SOURCE)
        return err_set(err, ERR_UNSUPPORTED, "patterns of over %d bytes are not supported", MAX_SOURCE);
    return is_regex ? pattern_of_regex(source, ret, err) : pattern_of_text(source, ret, err);
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_code_free(pattern->code);
    alphabet_done(&pattern->alphabet);
    free(pattern);
}

size_t pattern_bytes(const struct pattern *pattern)
{
    if (!pattern)
        return 0;
    size_t compiled = 0, native = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_SIZE, &compiled);
    pcre2_pattern_info(pattern->code, PCRE2_INFO_JITSIZE, &native);
    return compiled + native + alphabet_bytes(&pattern->alphabet);
}

/* PCRE2's own limit starts afresh at each position and does not see the bytes that a repeat runs over, so it cannot
 * stop quadratic work. This charges for the distance travelled. */
static int charge(pcre2_callout_block *callout, void *data)
{
    struct pattern_matcher *matcher = data;
    matcher->budget->steps -= 1 + llabs((long long)callout->current_position - (long long)matcher->position);
    matcher->position = callout->current_position;
    return matcher->budget->steps < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

struct pattern_matcher *pattern_matcher_new(struct budget *budget)
{
    struct pattern_matcher *matcher = xcalloc(1, sizeof *matcher);
    matcher->budget = budget;
    matcher->match = must_exist(pcre2_match_data_create(1, NULL));
    matcher->context = must_exist(pcre2_match_context_create(NULL));
    pcre2_set_callout(matcher->context, charge, matcher);
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    pcre2_set_heap_limit(matcher->context, MAX_STACK >> 10);
    return matcher;
}

void pattern_matcher_free(struct pattern_matcher *matcher)
{
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->stack);
    free(matcher);
}

struct budget *matcher_budget(const struct pattern_matcher *matcher)
{
    return matcher->budget;
}

static int search(const struct pattern *pattern, struct str subject, size_t from, struct pattern_matcher *matcher,
                  struct err *err)
{
    matcher->position = from;
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)subject.at, subject.size, from, PCRE2_NO_UTF_CHECK,
                             matcher->match, matcher->context);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT && !matcher->stack) {
        /* Only the pages that a match touches are ever backed by memory. */
        matcher->stack = pcre2_jit_stack_create(1 << 20, MAX_STACK, NULL);
        pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
        if (matcher->stack)
            return search(pattern, subject, from, matcher, err);
    }
    if (budget_search(matcher->budget, 1, err) < 0)
        return -1;
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return err_set(err, ERR_UNSUPPORTED, "the patterns of tokenizer.json take too much memory on this text");
    return result >= 0;
}

static bool is_ascii(struct str text)
{
    size_t at = 0;
    while (at < text.size && (uint8_t)text.at[at] < 0x80)
        at++;
    return at == text.size;
}

/* Moves the scan's end on to an offset in what is searched, and returns it as an offset in the text. */
static size_t advance(struct pattern_scan *scan, size_t offset)
{
    size_t end = scan->symbols.size > 0 ? scan->end : offset;
    for (size_t at = scan->symbols_end; at < MIN(offset, scan->symbols.size); at += unicode_size(scan->symbols.at[at]))
        end += unicode_size(scan->text.at[end]);
    scan->symbols_end = offset;
    return scan->end = end;
}

int pattern_next(struct pattern_scan *scan, struct pattern_matcher *matcher, struct err *err)
{
    const struct pattern *pattern = scan->pattern;
    if (!scan->matched && scan->symbols.size == 0 && pattern->alphabet.count > 0 && !is_ascii(scan->text))
        alphabet_write_text(&pattern->alphabet, scan->text, &scan->symbols);
    struct str subject = scan->symbols.size > 0 ? buf_str(&scan->symbols) : scan->text;
    for (size_t from = scan->symbols_end;; unicode_next(subject, &from)) {
        int found = search(pattern, subject, from, matcher, err);
        if (found <= 0)
            return found;
        const size_t *bounds = pcre2_get_ovector_pointer(matcher->match);
        /* As in the reference, an empty match right after another does not count. */
        if (!scan->matched || bounds[1] > scan->symbols_end) {
            scan->start = advance(scan, bounds[0]);
            advance(scan, bounds[1]);
            scan->matched = true;
            return 1;
        }
        if (from == subject.size)
            return 0;
    }
}
