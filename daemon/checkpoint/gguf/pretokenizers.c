/* The patterns are those of the publishers' tokenizer.json, or llama.cpp's where that file was not at hand. The two
 * differ only where llama.cpp's engine lacks a class: it tells upper from lower case in ASCII alone. */
#include "checkpoint/gguf/pretokenizers.h"

#include "proto/util/mem.h"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define HAN_AND_HANGUL "[\\u0800-\\u9fa5\\uac00-\\ud7ff]+" /* and, in DeepSeek's, most scripts below Han */
#define HAN_AND_KANA "[\\u4e00-\\u9fa5\\u3040-\\u30ff]+"
/* DeepSeek lists the letters that have case, and leaves these out. */
static const char CASED_WORD[] =
    "\\s?(?:(?![\\u0560-\\u0588\\u10c7-\\u10ff\\u1c80-\\u1c8a\\u2d00-\\u2d2d\\ua790-\\ua7fa\\uab30-\\uab68"
    "\\x{10570}-\\x{105bc}\\x{10d50}-\\x{10d85}\\x{16e40}-\\x{1df2a}])[\\p{Lu}\\p{Ll}\\p{Lt}])+";
/* Youtu sets apart runs of Hangul, of CJK punctuation, of Bopomofo, and of Han and kana. */
static const char CJK_RUNS[] = "[\\uac00-\\ud7a3\\u3131-\\u318e]+|"
                               "[\\uff01\\u2026\\u201c\\u201d\\u2018\\u2019\\u2014\\uff1a\\uff1b\\uff0c\\u3001-\\u303f"
                               "\\ufe30-\\ufe4f]+|[\\u3105-\\u312f]+|" HAN_AND_KANA;
static const char DEEPSEEK_V3[] = "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
                                  " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES;
/* Kimi sets apart runs of Han, and tells other words by their case. */
#define UPPER_BUT_HAN "[" UPPER "&&[^\\p{Han}]]"
#define LOWER_BUT_HAN "[" LOWER "&&[^\\p{Han}]]"
static const char KIMI[] = "\\p{Han}+|" LEAD UPPER_BUT_HAN "*" LOWER_BUT_HAN "+" CONTRACTION "?|" LEAD UPPER_BUT_HAN
                           "+" LOWER_BUT_HAN "*" CONTRACTION "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES;

#define WORDS(letter, digits) LEAD letter "+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES
#define GPT4(digits) CONTRACTION "|" WORDS("\\p{L}", digits)
#define BY_CASE(ending, digits) \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS "[\\r\\n/]*|" SPACES

static const struct gguf_pretokenizer pretokenizers[] = {
    { " default ", { "[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9][0-9][0-9]" } },
    { " gpt-2 mpt olmo phi-2 mellum a.x-4.0 gigachat granite-docling trillion ", { GPT2 } },
    { " starcoder refact smollm command-r minerva-7b exaone ", { "\\p{N}", GPT2 } },
    { " falcon ", { "[\\p{P}$+<=>^~|`]+", GPT2, "[0-9][0-9][0-9]" } },
    { " llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 ",
      { GPT4("\\p{N}{1,3}") },
      .whole_words = true,
      .adds_bos = true },
    { " glm4 glm5 ", { GPT4("\\p{N}{1,3}") }, .whole_words = true },
    { " dbrx smaug-bpe chatglm-bpe ", { GPT4("\\p{N}{1,3}") } },
    { " minicpm5 ", { "\\p{N}{1,3}", GPT4("\\p{N}+") }, .whole_words = true },
    { " k2-horizon ", { CONTRACTION "|" WORDS("[\\p{L}\\p{M}\\u200c\\u200d]", "\\p{N}{1,3}") } },
    { " qwen2 deepseek-r1-qwen ", { GPT4("\\p{N}") }, .nfc = true },
    { " megrez stablelm2 kormo f2llmv2 bailingmoe ", { GPT4("\\p{N}") } },
    { " ufakzeka ", { WORDS("\\p{L}", "\\p{N}") } },
    { " qwen35 ",
      { CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES },
      .nfc = true },
    { " seed-coder ", { CONTRACTION "|" LEAD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" SPACES } },
    { " gpt-4o kanana2 ", { BY_CASE(CONTRACTION "?", "\\p{N}{1,3}") } },
    { " llama4 ", { BY_CASE(CONTRACTION "?", "\\p{N}{1,3}") }, .whole_words = true },
    { " tekken pixtral nemotron-3.5-embed ", { BY_CASE("", "\\p{N}") }, .whole_words = true, .adds_bos = true },
    { " tekken-num3 ",
      { BY_CASE("", "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}") },
      .whole_words = true,
      .adds_bos = true },
    { " youtu ", { CJK_RUNS, BY_CASE(CONTRACTION "?", "\\p{N}") }, .whole_words = true },
    { " kimi-k2 ", { KIMI }, .whole_words = true },
    { " viking ", { " ?[^(\\s|.,!?\\u2026\\u3002\\uff0c\\u3001\\u0964\\u06d4\\u060c)]+", "\\p{N}" } },
    { " deepseek-v3 joyai-llm ", { "\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3 } },
    { " deepseek-coder ", { "[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", HAN_AND_HANGUL, "\\p{N}" } },
    { " deepseek-llm ",
      { "[\\r\\n]", CASED_WORD, "\\s?[!-/:-~\\uff01-\\uff0f\\uff1a-\\uff5e\\u2018-\\u201f\\u3000-\\u3002]+", "\\s+$",
        HAN_AND_HANGUL, "\\p{N}+" } },
};

const struct gguf_pretokenizer *gguf_pretokenizer_named(struct str name)
{
    AUTO_FREE char *spaced = xformat(" %.*s ", (int)MIN(name.size, 64), name.at);
    for (size_t i = 0; i < COUNT(pretokenizers) && !memchr(name.at, ' ', name.size); i++)
        if (strstr(pretokenizers[i].names, spaced))
            return &pretokenizers[i];
    return NULL;
}
