#include "proto/util/mem.h"
#include "tests/unit/marks.h"
#include "tests/unit/repeated.h"
#include "tests/unit/support.h"
#include "text/jinja/jinja.h"

#include <pthread.h>

/* `u` stands for what a user wrote. */
static const char request[] = "{\"u\": \" a<b \", \"m\": {\"k\": \"v\\n\"}, \"j\": \"[\\\"x\\\"]\"}";

struct outcome {
    struct buf text, literal;
    struct err err; /* its code is ERR_NONE after a success */
};

static void outcome_done(struct outcome *outcome)
{
    buf_done(&outcome->text);
    buf_done(&outcome->literal);
}

#define AUTO_OUTCOME __attribute__((cleanup(outcome_done))) struct outcome

static struct outcome render_with(struct str source, struct json_object *variables, time_t now)
{
    struct outcome outcome = { 0 };
    AUTO(jinja) *template = NULL;
    if (jinja_parse(source, &template, &outcome.err) == 0 &&
        jinja_render(template, variables, now, NULL, &outcome.text, &outcome.literal, &outcome.err) == 0)
        assert_int_equal(outcome.text.size, outcome.literal.size);
    return outcome;
}

static struct outcome render(const char *source)
{
    AUTO(json_object) *variables = json_tokener_parse(request);
    json_set(variables, "trusted", jinja_trusted_string(str_of("t")));
    return render_with(str_of(source), variables, 0);
}

static void assert_renders(const char *source, const char *text)
{
    AUTO_OUTCOME outcome = render(source);
    assert_string_equal(outcome.err.msg, "");
    assert_string_equal(buf_str(&outcome.text).at, text);
}

static void assert_fails(const char *source, enum err_code code, const char *words)
{
    AUTO_OUTCOME outcome = render(source);
    if (outcome.err.code != code || !strstr(outcome.err.msg, words))
        fail_msg("%.200s: wanted \"%s\", got %s: %s", source, words, err_code_name(outcome.err.code), outcome.err.msg);
}

static char *with_run(const char *head, const char *piece, size_t times, const char *tail)
{
    AUTO_BUF struct buf run = repeated(piece, times);
    return xformat("%s%s%s", head, run.at, tail);
}

TEST(renders_and_fails_as_jinja2_does)
{
    AUTO(json_object) *fixture = fixture_json("jinja.json");
    struct json_object *cases = json_get(fixture, "cases");
    assert_true(json_length(cases) > 100);
    for (size_t i = 0; i < json_length(cases); i++) {
        struct str source = json_str(json_get(json_item(cases, i), "source"));
        struct json_object *text = json_get(json_item(cases, i), "text");
        AUTO_OUTCOME got = render_with(source, json_get(fixture, "variables"), json_integer(fixture, "now", 0));
        if ((got.err.code == ERR_NONE) != (text != NULL) || !str_equal(buf_str(&got.text), json_str(text)))
            fail_msg("%s\nwanted %s\ngot    %s%s", source.at, text ? json_str(text).at : "an error",
                     buf_str(&got.text).at, got.err.msg);
    }
}

TEST(reads_json_which_jinja2_cannot)
{
    assert_renders("{{ ('{\"a\": [1, null]}' | from_json).a }}", "[1, None]");
    assert_fails("{{ '{' | from_json }}", ERR_INVALID_REQUEST, "not valid JSON");
}

TEST(literal_bytes_stay_literal)
{
    static const struct {
        const char *source, *marked; /* the literal bytes are between « and » */
    } cases[] = {
        { "[{{ u }}]{{ trusted }}", "[« a<b »]t" },
        { "{{ 'x' + u ~ 'a longer piece' ~ 1 }}", "x« a<b »a longer piece1" },
        { "{{ ('xy' ~ u ~ 'z')[1:4] }}{{ ('x' ~ u)[::-2] }}", "y« a < »" },
        { "{{ ('x' ~ u) | trim | upper }}{{ ('x' ~ u) | list | join }}", "X« A<B»x« a<b »" },
        { "{{ u.split('<') | join('|') }}{{ '-'.join(u.split()) }}", "« a»|«b a<b»" },
        { "{{ u | replace('<', '=') }}{{ 'x.y'.replace('.', u) }}", "« a»=«b »x« a<b »y" },
        { "{{ m | tojson }}{{ m }}", "{\"«k»\": \"«v\\n»\"}{'«k»': '«v\\n»'}" },
        { "{{ {'t': u} | tojson(indent=m.k[0]) }}", "{\n«v»\"t\": \"« a<b »\"\n}" },
        { "{% for k, v in m | dictsort %}{{ k * 2 }}={{ v | indent(1, true) }}{% endfor %}", "«kk»= «v»\n" },
        { "{% macro f(a) %}({{ a }}){% endmacro %}{% set s %}{{ f(u) }}{% endset %}{{ s }}", "(« a<b »)" },
        { "{{ '<' | safe + u }}", "<« a&lt;b »" },
        { "{{ '(%s)' % u }}{{ '({})'.format(u) }}{{ (u ~ '%d') % 1 }}", "(« a<b »)(« a<b »)« a<b »1" },
        { "{{ strftime_now('%Y' ~ u) }}{{ j | from_json }}", "1970« a<b »['«x»']" },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_OUTCOME got = render(cases[i].source);
        AUTO_FREE char *marked = mark_literal(buf_str(&got.text), got.literal.at);
        assert_string_equal(marked, cases[i].marked);
    }
}

TEST(names_what_is_left_out_and_its_line)
{
    static const char *const cases[][2] = {
        { "{% include 'a' %}", "the tag `include`" },
        { "{% call f() %}{% endcall %}", "the tag `call`" },
        { "{% for a in b recursive %}{% endfor %}", "a recursive loop" },
        { "{% macro f() %}{{ varargs }}{% endmacro %}", "`varargs` in a macro" },
        { "{{ f(*a) }}", "unpacking arguments" },
        { "{{ u | wordwrap }}", "the filter `wordwrap`" },
        { "{{ [u] | map('urlize') | list }}", "the filter `urlize`" },
        { "{{ u is lower }}", "the test `lower`" },
        { "{{ u.zfill(3) }}", "the method `zfill` of a str" },
        { "{{ u.count('a', 1) }}", "`count` with these arguments" },
        { "{{ [].append(1) }}", "changing a list with `append`" },
        { "{{ joiner() }}", "the function `joiner`" },
        { "{{ m.keys() }}", "printing a dict view" },
        { "{{ '{:>3}'.format(1) }}", "the format field {:>3}" },
        { "{{ strftime_now('%9Y') }}", "the date format `%9`" },
        { "{{ 2 ** 63 }}", "an integer beyond 64 bits" },
        { "{{ 9223372036854775808 }}", "an integer beyond 64 bits" },
        { "{{ (-9223372036854775807 - 1) // -1 }}", "an integer beyond 64 bits" },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *source = xformat("a\r\n{#\n#}{{ '\n' }}%s\n\nb", cases[i][0]);
        AUTO_FREE char *words = xformat("line 4: %s", cases[i][1]);
        assert_fails(source, ERR_UNSUPPORTED, words);
    }
}

TEST(errors_say_what_is_wrong)
{
    assert_fails("\n{{ m.a.b }}", ERR_INVALID_REQUEST, "line 2: 'a' is undefined");
    assert_fails("{{ raise_exception('no ' ~ m.k) }}", ERR_INVALID_REQUEST, "line 1: no v");
    assert_fails("{% if u %}\n{% endfor %}", ERR_BAD_CHECKPOINT, "line 2: expected endif, not `endfor`");
    assert_fails("\xff", ERR_BAD_CHECKPOINT, "not UTF-8");

    AUTO_OUTCOME cut = render("{{ raise_exception('é' * 1000) }}");
    assert_int_equal(str_valid_utf8(str_of(cut.err.msg)), strlen(cut.err.msg));
}

TEST(bounds_the_source)
{
    AUTO_FREE char *large = with_run("", "a", JINJA_MAX_SOURCE + 1, "");
    assert_fails(large, ERR_BAD_CHECKPOINT, "over the limit of 1 MB");
    assert_renders(large + 1, large + 1);

    static const char *const nests[][2] = {
        { "{{ ", "(" },    { "{{ ", "[" },  { "{{ ", "f(" },           { "{{ ", "-" },
        { "{{ ", "not " }, { "{{ ", "a[" }, { "{{ ", "1 if 1 else " }, { "", "{% if 1 %}" },
    };
    for (size_t i = 0; i < COUNT(nests); i++) {
        AUTO_FREE char *source = with_run(nests[i][0], nests[i][1], 50000, "");
        assert_fails(source, ERR_BAD_CHECKPOINT, "deeper than the limit of 100 levels");
    }
}

#define WRAPPED(wrap) "{% set s = namespace(a=1, b=1) %}{% for i in range(5000) %}" wrap "{% endfor %}"
#define DEEP_LISTS WRAPPED("{% set s.a, s.b = [s.a], [s.b] %}")

TEST(bounds_recursion)
{
    AUTO_FREE char *chain = with_run("{{ 1", "|int", 50000, " }}");
    AUTO_FREE char *maps = with_run("{{ 'a' | map(", "'map', ", 2000, "'trim') }}");
    const char *const sources[] = {
        chain,
        maps,
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
        "{% set s = namespace(l={}) %}{% for i in range(5000) if s.l.length or 1 %}{% set s.l = loop %}{% endfor %}",
        DEEP_LISTS "{{ s.a }}",
        DEEP_LISTS "{{ s.a == s.b }}",
        DEEP_LISTS "{{ s.a < s.b }}",
        WRAPPED("{% set s.a = {'a': s.a} %}") "{{ s.a | tojson }}",
    };
    for (size_t i = 0; i < COUNT(sources); i++)
        assert_fails(sources[i], ERR_INVALID_REQUEST, "deeper than the limit of 1000 levels");
    assert_renders("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{% else %}a{% endif %}{% endmacro %}{{ f(200) }}", "a");
}

#define OFTEN(body) "{% set s = 'a' * 100000 %}{% set r = range(100000) %}{% for i in r %}" body "{% endfor %}"

TEST(bounds_steps_memory_and_output)
{
    assert_fails(OFTEN("{% for j in r %}{% endfor %}"), ERR_INVALID_REQUEST, "limit of 100000000 steps");
    assert_fails(OFTEN("{{ 'b' in s }}"), ERR_INVALID_REQUEST, "steps");
    assert_fails(OFTEN("{{ 'b' in r }}"), ERR_INVALID_REQUEST, "steps");
    assert_fails("{{ 'a' * 2 ** 62 }}", ERR_INVALID_REQUEST, "limit of 512 MB of memory");
    assert_fails("{{ [1] * 2 ** 62 }}", ERR_INVALID_REQUEST, "memory");
    assert_fails(WRAPPED("{% set s.a = s.a ~ s.a %}"), ERR_INVALID_REQUEST, "memory");
    assert_fails(OFTEN("{{ s }}"), ERR_INVALID_REQUEST, "writes more than the limit of 64 MB");
    assert_renders("{{ '' * 2 ** 62 }}{{ [] * 2 ** 62 }}{{ 1 ** (2 ** 62) }}", "[]1");
}

static void *render_often(void *template)
{
    AUTO(json_object) *variables = json_tokener_parse(request);
    for (int i = 0; i < 2000; i++) {
        AUTO_OUTCOME got = { 0 };
        if (jinja_render(template, variables, 0, NULL, &got.text, &got.literal, &got.err) < 0 ||
            strcmp(got.text.at, "a\nbk[1, 2, 3, 'k']") != 0)
            return template;
    }
    return NULL;
}

/* These constants are built up piece by piece, and would have room to grow in place. ThreadSanitizer sees that. */
TEST(threads_share_a_template)
{
    AUTO(jinja) *template = NULL;
    struct err err;
    assert_ok(jinja_parse(str_of("{{ 'a\\n' 'b' + m | first }}{{ [1, 2, 3] + m | list }}"), &template, &err), err);
    pthread_t other;
    void *failed;
    assert_int_equal(pthread_create(&other, NULL, render_often, template), 0);
    assert_null(render_often(template));
    pthread_join(other, &failed);
    assert_null(failed);
}

/* The sanitizers look for crashes and leaks. */
TEST(spliced_templates_render_or_fail_cleanly)
{
    AUTO(json_object) *fixture = fixture_json("jinja.json");
    struct json_object *cases = json_get(fixture, "cases");
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        struct str host = json_str(json_get(json_item(cases, random_below(&seed, json_length(cases))), "source"));
        struct str donor = json_str(json_get(json_item(cases, random_below(&seed, json_length(cases))), "source"));
        size_t cut = random_below(&seed, host.size), from = random_below(&seed, donor.size);
        size_t dropped = random_below(&seed, MIN(host.size - cut, 8));
        AUTO_BUF struct buf source = { 0 };
        buf_add(&source, (struct str){ host.at, cut });
        buf_add(&source, (struct str){ donor.at + from, random_below(&seed, MIN(donor.size - from, 8)) });
        buf_add(&source, str_of(host.at + cut + dropped));

        AUTO_OUTCOME got = render_with(buf_str(&source), json_get(fixture, "variables"), 0);
        assert_int_equal(str_valid_utf8(buf_str(&got.text)), got.text.size);
        assert_int_equal(str_valid_utf8(str_of(got.err.msg)), strlen(got.err.msg));
    }
}

int main(void)
{
    setenv("TZ", "UTC", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_and_fails_as_jinja2_does),
        cmocka_unit_test(reads_json_which_jinja2_cannot),
        cmocka_unit_test(literal_bytes_stay_literal),
        cmocka_unit_test(names_what_is_left_out_and_its_line),
        cmocka_unit_test(errors_say_what_is_wrong),
        cmocka_unit_test(bounds_the_source),
        cmocka_unit_test(bounds_recursion),
        cmocka_unit_test(bounds_steps_memory_and_output),
        cmocka_unit_test(threads_share_a_template),
        cmocka_unit_test(spliced_templates_render_or_fail_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
