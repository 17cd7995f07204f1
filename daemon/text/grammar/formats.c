/* formats.c: the values of the keyword `format`. */
#include "text/grammar/schema.h"

/* RFC 3339, less the year 0 and leap seconds, which few libraries read. */
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURFOLD "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURFOLD "|" FOURFOLD "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define SOME "\\d{1,9}"
#define HOURS "T(" SOME "H(" SOME "M(" SOME "S)?)?|" SOME "M(" SOME "S)?|" SOME "S)"
#define DAYS "(" SOME "Y(" SOME "M(" SOME "D)?)?|" SOME "M(" SOME "D)?|" SOME "D)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define LEADING(count) "(" GROUP ":){" #count "}:"
#define IPV6                                                                                                  \
    "((" GROUP ":){7}" GROUP "|::" GROUPS(6) "|" LEADING(1) GROUPS(5) "|" LEADING(2) GROUPS(4) "|" LEADING(3) \
        GROUPS(3) "|" LEADING(4) GROUPS(2) "|" LEADING(5) GROUPS(1) "|" LEADING(6) GROUPS(0) "|" LEADING(7) ")"

/* Five labels of this length stay within the 253 characters of a name. A label that begins with xn-- would have to
 * be valid Punycode, so a host has none. */
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define DOMAIN "(" LABEL "\\.){1,5}[a-zA-Z]{2,24}"
#define HOST "(?!(.*\\.)?[xX][nN]--)(" LABEL "\\.){0,5}" LABEL
#define ATOM "[a-zA-Z0-9_%+'-]{1,20}"

/* RFC 3986. */
#define PLAIN "([a-zA-Z0-9._~!$&'()*+,;=@:-]|%" HEX "{2})"
#define PATH "(/" PLAIN "*)*"
#define QUERY "(\\?(" PLAIN "|[/?])*)?(#(" PLAIN "|[/?])*)?"
#define URI "[a-z][a-z0-9+.-]{0,31}:(//[a-zA-Z0-9._~-]+(:\\d{1,4})?|///" PLAIN "*|" PLAIN "+)" PATH QUERY
#define REFERENCE "(" URI "|([a-zA-Z0-9._~-]+|/" PLAIN "+)" PATH QUERY "|/?" QUERY ")"

#define EMAIL ATOM "(\\." ATOM "){0,2}@" DOMAIN
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define POINTER "(/([^/~]|~[01])*)*"
#define BASE64 "[A-Za-z0-9+/]"

/* RFC 6570, up to its third level. */
#define TEMPLATE "([a-zA-Z0-9._~!$&()*+,;=@:/?#-]|%" HEX "{2}|\\{[+#./;?&]?\\w+(,\\w+)*\\})*"

/* Regular expressions that ECMA-262 and Python both read, with one level of groups. */
#define RE_ESCAPE "\\\\[dDwWsSnt.*+?()[\\]{}|^$\\\\/]"
#define RE_CLASS "\\[\\^?([a-zA-Z0-9_ .,:;/@#%+*=!?$'\"()]|a-[fz]|A-[FZ]|[01]-9|" RE_ESCAPE ")+-?\\]"
#define RE_ATOM "([^\\0-\\x1f\\\\^$*+?()[\\]{}|]|" RE_ESCAPE "|" RE_CLASS ")"
#define RE_REPEAT "(([*+?]|\\{\\d\\d?,?\\}|\\{(\\d,[1-9]\\d|[01],[1-9]|2,[2-9]|[34],[4-9])\\})[?]?)?"
#define REGEX "([|^$]|(" RE_ATOM "|\\((\\?:)?([|^$]|" RE_ATOM RE_REPEAT ")*\\))" RE_REPEAT ")*"

static const struct format {
    const char *name, *pattern, *outline;
} formats[] = {
    { "date", "^" DATE "$", "^\\d{4}-?\\d\\d-?\\d\\d$" },
    { "time", "^" TIME "$", "^\\d\\d:" },
    { "date-time", "^" DATE "T" TIME "$", "^\\d{4}-\\d\\d-\\d\\d[Tt ]" },
    { "duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" SOME "W)$", "^[+-]?P" },
    { "email", "^" EMAIL "$", "@" },
    { "idn-email", "^" EMAIL "$", "@" },
    { "hostname", "^" HOST "$", "^[^:/@ ]*$" },
    { "idn-hostname", "^" HOST "$" },
    { "ipv4", "^" IPV4 "$", "^\\d+(\\.\\d+){3}$" },
    { "ipv6", "^" IPV6 "$", "^[0-9a-fA-F]*:[0-9a-fA-F]*:" },
    { "uri", "^" URI "$", "^[a-zA-Z][a-zA-Z0-9+.-]*:" },
    { "iri", "^" URI "$", "^[a-zA-Z][a-zA-Z0-9+.-]*:" },
    { "uri-reference", "^" REFERENCE "$" },
    { "iri-reference", "^" REFERENCE "$" },
    { "uri-template", "^" TEMPLATE "$" },
    { "uuid", UUID(HEX, HEX), "^(urn:uuid:)?[0-9a-fA-F-]{32,}$" },
    { "json-pointer", "^" POINTER "$", "^(/|$)" },
    { "relative-json-pointer", "^(0|[1-9]\\d?)(#|" POINTER ")$", "^\\d" },
    { "regex", "^" REGEX "$" },
    /* Draft 3's. */
    { "host-name", "^" HOST "$" },
    { "ip-address", "^" IPV4 "$" },
    /* Ajv's and OpenAPI's. */
    { "url", "^(https?|ftp)://" DOMAIN "(:[1-9]\\d{1,3})?(/" PLAIN "*" PATH QUERY ")?$" },
    { "byte", "^(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?$" },
    /* pydantic's. */
    { "uuid4", UUID("4", "[89abAB]") },
};

static struct format format_named(const char *name)
{
    for (size_t i = 0; i < COUNT(formats) && *name; i++)
        if (strcmp(formats[i].name, name) == 0)
            return formats[i];
    return (struct format){ 0 };
}

const char *format_pattern(const char *name)
{
    return format_named(name).pattern;
}

const char *format_outline(const char *name)
{
    return format_named(name).outline;
}
