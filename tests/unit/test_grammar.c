/* Patterns are held against PCRE2 and numbers against strtod(). Whole schemas are tested in tests/e2e, against
 * python3-jsonschema. */
#include "tests/unit/support.h"

#include "tests/unit/grammar_trial.h"

#include "text/grammar/language.h"
#include "text/grammar/machine.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>

static int try_compile(const char *text, struct grammar **ret, struct err *err)
{
    AUTO(json_object) *schema = NULL;
    assert_ok(json_parse(str_of(text), &schema, err), *err);
    return grammar_compile(&(struct constraints){ .formatted = true, schema },
                           &(struct grammar_ctx){ trial_tokenizer() }, ret, err);
}

static struct grammar *compiled(const char *schema)
{
    struct grammar *grammar = NULL;
    struct err err;
    assert_ok(try_compile(schema, &grammar, &err), err);
    return grammar;
}

/* Both lists are of texts that end at a |. */
static void assert_verdicts(const char *schema, const char *accepted, const char *refused)
{
    AUTO(grammar) *grammar = compiled(schema);
    for (int wanted = 0; wanted < 2; wanted++) {
        for (const char *at = wanted ? accepted : refused; *at; at += strcspn(at, "|") + 1) {
            struct str text = { at, strcspn(at, "|") };
            if (trial_accepts(grammar, text) != wanted)
                fail_msg("%s %s %.*s", schema, wanted ? "refuses" : "accepts", STR_ARGS(text));
        }
    }
}

TEST(only_json_passes)
{
    assert_verdicts("true", "null|-1.5e-10|0|[]|{ }|[1, [true],\n  {\"\": \"\"}\n]| \"\x7f\"\n|",
                    "|nul|01|1.|.5|+1|-|1e|NaN|[1,]|[,1]|{\"a\"}|{\"a\":1,}|{a:1}|'a'|[1}|1 2|[] []|[\n\n\n]|");
}

TEST(a_string_is_made_of_whole_characters)
{
    assert_verdicts(
        "{\"minLength\": 1, \"maxLength\": 1}",
        "\"é\"|\"\xf4\x8f\xbf\xbf\"|\"\xed\x9f\xbf\"|\"\\n\"|\"\\/\"|\"\\u00E9\"|\"\\ud83d\\udc4b\"|",
        "\"\"|\"ab\"|\"\n\"|\"\\x\"|\"\\u00e\"|\"\\ud83d\"|\"\\udc4b\"|\"\\ud83d\\u0041\"|\"\xc3\"|\"\x80\"|"
        "\"\xc0\x80\"|\"\xe0\x9f\xbf\"|\"\xed\xa0\x80\"|\"\xf0\x8f\xbf\xbf\"|\"\xf4\x90\x80\x80\"|");
    assert_verdicts("{\"pattern\": \"^[\\\\u07f0-\\\\u0811]$\"}",
                    "\"\xdf\xb0\"|\"\xe0\xa0\x91\"|\"\\u07FF\"|\"\\u0811\"|",
                    "\"\xdf\xaf\"|\"\xe0\xa0\x92\"|\"\\u07ef\"|\"\\u0812\"|");
}

TEST(properties_come_once_and_an_optional_one_may_come_late)
{
    const char *properties = "\"properties\": {\"a\": {\"const\": 1}, \"b\": {}, \"c\": false}, \"required\": [\"b\"]";
    AUTO_FREE char *plain = xformat("{%s}", properties);
    AUTO_FREE char *open = xformat("{%s, \"additionalProperties\": true}", properties);
    assert_verdicts(plain, "{\"b\":2}|{\"a\":1,\"b\":2}|{\"b\":2,\"a\":1}|",
                    "{}|{\"a\":1}|{\"a\":1,\"b\":2,\"a\":1}|{\"b\":2,\"b\":2}|{\"b\":2,\"d\":3}|1|");
    assert_verdicts(open, "{\"b\":2,\"d\":3,\"aa\":4}|",
                    "{\"b\":2,\"a\":2}|{\"b\":2,\"\\u0061\":2}|{\"b\":2,\"c\":2}|");
}

/* A forced call of the function f, in JSON or in tags. */
static struct grammar *compiled_call(const char *schema, bool tags)
{
    AUTO_FREE char *text = xformat("[{\"function\": {\"name\": \"f\", \"parameters\": %s}}]", schema);
    AUTO(json_object) *tools = json_tokener_parse(text);
    struct grammar_ctx ctx = { trial_tokenizer(), { tags ? MARKER_BIT(MARKER_FUNCTION) : 0 }, .tools = tools };
    struct grammar *grammar = NULL;
    struct err err;
    assert_ok(grammar_compile(&(struct constraints){ .tool_choice = TOOL_CHOICE_NAMED, "f" }, &ctx, &grammar, &err),
              err);
    return grammar;
}

TEST(only_an_answers_required_properties_keep_their_order)
{
    static const char *const names[] = { "a", "ab", "abc", "b" };
    const char *schema =
        "{\"properties\": {\"a\": {}, \"ab\": {}, \"abc\": {}, \"b\": {}}, \"required\": [\"b\", \"ab\"]}";
    AUTO(grammar) *answer = compiled(schema), *json_call = compiled_call(schema, false);
    AUTO(grammar) *tagged_call = compiled_call(schema, true);
    for (int code = 1; code < 2 << 10; code++) { /* two bits for each of up to five names, under a leading 1 */
        AUTO_BUF struct buf members = { 0 };
        AUTO_BUF struct buf tags = { 0 };
        int places[4] = { 0 }, count = 0, rest = code;
        bool repeats = false;
        for (; rest >= 4; rest /= 4) {
            buf_format(&members, "%s\"%s\": 1", count ? ", " : "", names[rest % 4]);
            buf_format(&tags, "<parameter=%s>1</parameter>", names[rest % 4]);
            repeats |= places[rest % 4] > 0;
            places[rest % 4] = ++count;
        }
        bool valid = !repeats && places[1] && places[3];
        AUTO_FREE char *object = xformat("{%s}", buf_str(&members).at);
        AUTO_FREE char *call = xformat("{\"name\": \"f\", \"arguments\": %s}", object);
        AUTO_FREE char *tagged = xformat("<function=f>%s</function>", buf_str(&tags).at);
        assert_int_equal(trial_accepts(answer, str_of(object)), valid && places[1] < places[3]);
        assert_int_equal(trial_accepts(json_call, str_of(call)), valid);
        assert_int_equal(trial_accepts(tagged_call, str_of(tagged)), valid);
    }
}

/* trial_walk() asserts it. Properties run out, or cannot be written, or would be nested too deep. */
TEST(no_order_of_properties_meets_a_dead_end)
{
    static const char *const schemas[] = {
        "{\"properties\": {\"a\": {\"const\": 1}, \"ab\": false, \"abc\": {\"const\": 1}}, \"minProperties\": 1}",
        ("{\"properties\": {\"a\": {\"const\": 1}, \"b\": {\"const\": 1}}, \"required\": [\"b\"], \"maxProperties\": 3,"
         " \"additionalProperties\": {\"const\": 1}, \"propertyNames\": {\"maxLength\": 1}}"),
        ("{\"properties\": {\"a\": {\"$ref\": \"#\"}, \"aa\": {\"$ref\": \"#\"}, \"ab\": {\"$ref\": \"#\"},"
         " \"z\": {\"items\": {\"const\": 1}, \"minItems\": 1}}, \"required\": [\"z\"]}"),
    };
    uint64_t seed = 1;
    for (size_t i = 0; i < 3 * COUNT(schemas); i++) {
        AUTO(grammar) *grammar = i % 3 ? compiled_call(schemas[i / 3], i % 3 == 2) : compiled(schemas[i / 3]);
        for (int walk = 0; walk < 10; walk++) {
            AUTO_BUF struct buf text = { 0 };
            trial_walk(grammar, &seed, 1000, &text);
        }
    }
    AUTO(grammar) *deep = compiled(schemas[2]);
    AUTO(matcher) *matcher = trial_matcher(deep);
    int depth = 0;
    while (matcher_accept(matcher, '{') && matcher_accept(matcher, '"') && matcher_accept(matcher, 'a'))
        depth += matcher_accept(matcher, '"') && matcher_accept(matcher, ':');
    assert_int_equal(depth, GRAMMAR_MAX_NESTING - 2); /* the innermost still needs z, and an item in that */
    assert_true(matcher_accept(matcher, 'z'));
}

TEST(two_thousand_properties_come_in_any_order)
{
    AUTO_BUF struct buf properties = { 0 };
    AUTO_BUF struct buf members = { 0 };
    for (int i = 0; i < 2000; i++) {
        buf_format(&properties, "%s\"property_%d\": {\"type\": \"integer\"}", i ? ", " : "", i);
        buf_format(&members, "%s\"property_%d\": 1", i ? ", " : "", i * 777 % 2000);
    }
    AUTO_FREE char *schema = xformat("{\"properties\": {%s}, \"required\": [\"property_9\"]}", properties.at);
    AUTO(grammar) *grammar = compiled_call(schema, false);
    assert_true(grammar->machine.count < 2000 * 12);
    for (int repeated = 0; repeated < 2; repeated++) {
        AUTO_FREE char *call =
            xformat("{\"name\": \"f\", \"arguments\": {%s%s}}", members.at, repeated ? ", \"property_0\": 1" : "");
        assert_int_equal(trial_accepts(grammar, str_of(call)), !repeated);
    }
}

TEST(numbers_keep_their_digits)
{
    assert_verdicts("{\"const\": 25000000000000000000}", "25000000000000000000|", "18446744073709551615|");
    assert_verdicts("{\"enum\": [-9223372036854775809, 0.12345678901234567890123, 1e30]}",
                    "-9223372036854775809|0.12345678901234567890123|1e+30|",
                    "-9223372036854775808|0.12345678901234568|");
    assert_verdicts(
        "{\"type\": \"integer\", \"exclusiveMinimum\": 25000000000000000000001, \"maximum\": 25000000000000000000003}",
        "25000000000000000000002|25000000000000000000003|", "25000000000000000000001|25000000000000000000004|");
    assert_verdicts("{\"minimum\": -0.1000000000000000000002, \"exclusiveMaximum\": -1.000000000000000000001e-1}",
                    "-0.1000000000000000000002|-0.10000000000000000000015|",
                    "-0.1|-0.1000000000000000000001|-0.1000000000000000000003|");
    assert_verdicts(
        "{\"enum\": [30000000000000000000000, 30000000000000000000001, 30000000000000000000003], \"multipleOf\": 3,"
        " \"allOf\": [{\"enum\": [30000000000000000000001, 3.0000000000000000000003e22]}]}",
        "30000000000000000000003|", "30000000000000000000000|30000000000000000000001|");
    assert_verdicts("{\"type\": \"integer\", \"enum\": [1.00000000000000000000001, 2]}", "2|",
                    "1|1.00000000000000000000001|");
}

TEST(an_enum_is_narrowed_by_its_neighbours)
{
    assert_verdicts("{\"enum\": [1, 2.0, 7, 0.1, \"a\", \"abc\", null], \"maximum\": 5, \"maxLength\": 2,"
                    " \"allOf\": [{\"enum\": [2, 7, 0.1, \"a\", \"abc\"]}]}",
                    "2|0.1|\"a\"|", "1|7|\"abc\"|null|");
}

TEST(a_repeated_string_is_found_however_it_is_spelt)
{
    assert_verdicts("{\"items\": {\"type\": \"string\"}, \"uniqueItems\": true}",
                    "[\"a\", \"\\u0062\", \"\\\"a\"]|[\"a\\\\\",\"a\"]|",
                    "[\"a\", \"b\", \"\\u0061\"]|[\"\\/\",\n \"/\"]|[\"\",\"\"]|");
    assert_verdicts("{\"items\": {\"items\": {\"type\": \"string\"}, \"uniqueItems\": true}}",
                    "[[\"a\"], [\"b\", \"a\"]]|", "[[\"a\"], [\"b\", \"b\"]]|");
}

/* Claude Code limits a string's length with such a pattern. Each of its characters must also be kept from spelling a
 * tag. */
TEST(a_long_counted_pattern_fits_in_a_call_of_tags)
{
    AUTO(grammar) *grammar =
        compiled_call("{\"properties\": {\"a\": {\"type\": \"string\", \"allOf\": [{\"pattern\": \"^[^\\\\n]*$\"}, "
                      "{\"pattern\": \"^[\\\\s\\\\S]{0,300}$\"}]}}}",
                      true);
    for (int length = 300; length <= 301; length++) {
        AUTO_FREE char *call = xformat("<function=f><parameter=a>%*s</parameter></function>", length, "x");
        assert_int_equal(trial_accepts(grammar, str_of(call)), length == 300);
    }
}

TEST(a_date_is_in_the_calendar)
{
    AUTO(grammar) *grammar = compiled("{\"format\": \"date\"}");
    static const int years[] = { 4, 1900, 1996, 2000, 2023, 2100, 2400 };
    for (size_t i = 0; i < COUNT(years) * 14 * 33; i++) {
        int year = years[i / (14 * 33)], month = (int)(i / 33 % 14), day = (int)(i % 33);
        struct tm date = { .tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day };
        timegm(&date);
        AUTO_FREE char *text = xformat("\"%04d-%02d-%02d\"", year, month, day);
        assert_int_equal(trial_accepts(grammar, str_of(text)), date.tm_mon == month - 1 && date.tm_mday == day);
    }
}

#define PICK(seed, ...) \
    (((const char *[]){ __VA_ARGS__ })[random_below(seed, COUNT(((const char *[]){ __VA_ARGS__ })))])

static void add_pattern(uint64_t *seed, int depth, struct buf *out)
{
    for (size_t count = 1 + random_below(seed, 3); count > 0; count--) {
        if (random_below(seed, 6) == 0)
            buf_add(out, str_of(PICK(seed, "^", "$", "|")));
        if (depth > 0 && random_below(seed, 3) == 0) {
            buf_add(out, str_of(PICK(seed, "(", "(?:")));
            add_pattern(seed, depth - 1, out);
            buf_add(out, str_of(")"));
        } else {
            buf_add(out, str_of(PICK(seed, "a", "b", "é", ".", "\\.", "\\x61", "[ab]", "[^a]", "[a-é]", "[\\d.-]",
                                     "\\d", "\\W", "\\s", "[^\\S]")));
        }
        buf_add(out, str_of(PICK(seed, "", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{2,}", "{0}")));
    }
}

static void compare_with_pcre2(uint64_t *seed, const char *pattern, int verdicts[2])
{
    struct compile_budget budget = { 0 };
    AUTO_GRAPH struct graph language = pattern_language(&budget, str_of(pattern));
    assert_ok(budget.fault.code ? -1 : 0, budget.fault);
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, strlen(pattern), options, &(int){ 0 }, &(size_t){ 0 }, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    assert_non_null(code);
    for (int i = 0; i < 30; i++) {
        AUTO_BUF struct buf text = { 0 };
        for (size_t size = random_below(seed, 6); size > 0; size--)
            buf_add(&text, str_of(PICK(seed, "a", "a", "b", "é", "1", ".", "-", " ", "\n")));
        bool found = pcre2_match(code, (PCRE2_SPTR)buf_str(&text).at, text.size, 0, 0, match, NULL) >= 0;
        if (language_has(&language, buf_str(&text)) != found)
            fail_msg("/%s/ should give %d for \"%s\"", pattern, found, buf_str(&text).at);
        verdicts[found]++;
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
}

TEST(patterns_match_as_in_pcre2)
{
    uint64_t seed = 1;
    int verdicts[2] = { 0 };
    for (int round = 0; round < 1000; round++) {
        AUTO_BUF struct buf pattern = { 0 };
        if (round % 4 == 0) {
            buf_add(&pattern, str_of(PICK(&seed, "^(?=", "^(?!")));
            add_pattern(&seed, 1, &pattern);
            buf_add(&pattern, str_of(")"));
        }
        buf_add(&pattern, str_of(round % 4 == 1 ? "^(" : "("));
        add_pattern(&seed, 2, &pattern);
        buf_add(&pattern, str_of(round % 4 == 1 ? ")$" : ")"));
        compare_with_pcre2(&seed, pattern.at, verdicts);
    }
    assert_true(verdicts[false] > 5000 && verdicts[true] > 5000);
}

static char *random_numeral(uint64_t *seed, bool whole)
{
    const char *before = PICK(seed, "0", "0", "1", "9", "10", "12", "99", "100", "120", "909");
    const char *after = whole ? "" : PICK(seed, "", "", ".0", ".1", ".10", ".09", ".5", ".55", ".001", ".999");
    bool zero = strtod(before, NULL) == 0 && strtod(after, NULL) == 0;
    return xformat("%s%s%s", zero ? "" : PICK(seed, "", "-"), before, after);
}

struct limits {
    double low, high;
    bool above, below; /* whether each is exclusive */
    int step;          /* 0 unless it is whole */
};

static bool is_within(struct limits limits, const char *numeral)
{
    double value = strtod(numeral, NULL);
    return (limits.above ? value > limits.low : value >= limits.low) &&
           (limits.below ? value < limits.high : value <= limits.high) &&
           (!limits.step || fmod(value, limits.step) == 0);
}

static char *random_limits(uint64_t *seed, struct limits *ret)
{
    AUTO_FREE char *low = random_numeral(seed, false);
    AUTO_FREE char *high = random_numeral(seed, false);
    bool has_low = random_below(seed, 4), has_high = random_below(seed, 4);
    *ret = (struct limits){ has_low ? strtod(low, NULL) : -INFINITY, has_high ? strtod(high, NULL) : INFINITY };
    ret->above = random_below(seed, 2);
    ret->below = random_below(seed, 2);
    ret->step = random_below(seed, 2) ? 0 : 1 + (int)random_below(seed, 3);
    return xformat("{\"type\": \"number\", \"%s\": %s, \"%s\": %s, \"%s\": %d}",
                   ret->above ? "exclusiveMinimum" : "minimum", has_low ? low : "null",
                   ret->below ? "exclusiveMaximum" : "maximum", has_high ? high : "null",
                   ret->step ? "multipleOf" : "default", ret->step);
}

TEST(numbers_keep_their_bounds)
{
    uint64_t seed = 1;
    int verdicts[2] = { 0 };
    for (int round = 0; round < 400; round++) {
        struct limits limits;
        struct err err;
        AUTO_FREE char *schema = random_limits(&seed, &limits);
        AUTO(grammar) *grammar = NULL;
        bool possible = try_compile(schema, &grammar, &err) == 0;
        for (int i = 0; i < 40; i++) {
            AUTO_FREE char *numeral = random_numeral(&seed, limits.step);
            bool accepted = possible && trial_accepts(grammar, str_of(numeral));
            if (accepted != is_within(limits, numeral))
                fail_msg("%s gives %d for %s", schema, accepted, numeral);
            verdicts[accepted]++;
        }
        AUTO_BUF struct buf drawn = { 0 };
        if (possible && !(trial_walk(grammar, &seed, 200, &drawn) && is_within(limits, drawn.at)))
            fail_msg("%s gave %s", schema, drawn.at);
    }
    assert_true(verdicts[false] > 3000 && verdicts[true] > 3000);
    assert_verdicts("{\"exclusiveMinimum\": 0.1}", "0.1000000000000001|", "0.10000000000000000001|");
    assert_verdicts("{\"type\": \"integer\", \"maximum\": 9007199254740993}", "9007199254740993|", "9007199254740994|");
    assert_verdicts("{\"minimum\": 1, \"exclusiveMinimum\": true}", "1.5|", "1|2e-1|");
}

TEST(a_long_reply_keeps_its_place)
{
    AUTO(grammar) *grammar = compiled("{\"items\": {\"maxLength\": 60000}, \"maxItems\": 2}");
    AUTO_FREE char *fits = xformat("[\"\", \"%60000s\"]", "");
    AUTO_FREE char *too_long = xformat("[\"\", \"%60001s\"]", "");
    AUTO_FREE char *too_many = xformat("[\"\", \"%60000s\", \"\"]", "");
    assert_true(trial_accepts(grammar, str_of(fits)));
    assert_false(trial_accepts(grammar, str_of(too_long)) || trial_accepts(grammar, str_of(too_many)));
}

TEST(branches_that_begin_alike_are_told_apart_at_any_depth)
{
    AUTO(grammar) *grammar =
        compiled("{\"anyOf\": [{\"type\": \"string\", \"maxLength\": 60000},"
                 " {\"prefixItems\": [{\"$ref\": \"#\"}, {\"const\": 1}], \"minItems\": 2, \"maxItems\": 2},"
                 " {\"prefixItems\": [{\"$ref\": \"#\"}, {\"const\": 2}], \"minItems\": 2, \"maxItems\": 2}]}");
    for (int last = 1; last <= 3; last++) {
        AUTO_BUF struct buf text = { 0 };
        buf_format(&text, "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[\"%30000s\"", "");
        for (int level = 1; level <= 30; level++)
            buf_format(&text, ",%d]", level == 30 ? last : 1 + level % 2);
        assert_int_equal(trial_accepts(grammar, buf_str(&text)), last < 3);
    }
}

TEST(a_token_that_takes_too_long_is_an_error)
{
    AUTO(grammar) *grammar = compiled("{\"pattern\": \"^([a-z]?){9000}[acegikmoqsuwy]$\"}");
    AUTO(matcher) *matcher = trial_matcher(grammar);
    const struct tokens *allowed;
    struct err err;
    assert_true(matcher_accept(matcher, '"'));
    assert_true(matcher_allowed_tokens(matcher, TRIAL_VOCABULARY, &allowed, &err) < 0);
    assert_non_null(strstr(err.msg, "too many alternatives"));
}

TEST(a_cancelled_compilation_stops)
{
    struct grammar *grammar = NULL;
    struct err err;
    atomic_bool cancelled = true;
    struct grammar_ctx ctx = { trial_tokenizer(), .cancelled = &cancelled };
    assert_true(grammar_compile(&(struct constraints){ .formatted = true }, &ctx, &grammar, &err) < 0);
    assert_int_equal(err.code, ERR_CANCELLED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_json_passes),
        cmocka_unit_test(a_string_is_made_of_whole_characters),
        cmocka_unit_test(properties_come_once_and_an_optional_one_may_come_late),
        cmocka_unit_test(only_an_answers_required_properties_keep_their_order),
        cmocka_unit_test(no_order_of_properties_meets_a_dead_end),
        cmocka_unit_test(two_thousand_properties_come_in_any_order),
        cmocka_unit_test(numbers_keep_their_digits),
        cmocka_unit_test(an_enum_is_narrowed_by_its_neighbours),
        cmocka_unit_test(a_repeated_string_is_found_however_it_is_spelt),
        cmocka_unit_test(a_long_counted_pattern_fits_in_a_call_of_tags),
        cmocka_unit_test(a_date_is_in_the_calendar),
        cmocka_unit_test(patterns_match_as_in_pcre2),
        cmocka_unit_test(numbers_keep_their_bounds),
        cmocka_unit_test(a_long_reply_keeps_its_place),
        cmocka_unit_test(branches_that_begin_alike_are_told_apart_at_any_depth),
        cmocka_unit_test(a_token_that_takes_too_long_is_an_error),
        cmocka_unit_test(a_cancelled_compilation_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
