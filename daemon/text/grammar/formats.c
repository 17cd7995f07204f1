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

/* Five labels of this length stay within the 253 characters of a name. */
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define DOMAIN "(" LABEL "\\.){1,5}[a-zA-Z]{2,24}"
#define HOST "(" LABEL "\\.){0,5}" LABEL
#define ATOM "[a-zA-Z0-9_%+'-]{1,20}"

/* RFC 3986. */
#define PLAIN "([a-zA-Z0-9._~!$&'()*+,;=@:-]|%" HEX "{2})"
#define PATH "(/" PLAIN "*)*"
#define QUERY "(\\?(" PLAIN "|[/?])*)?(#(" PLAIN "|[/?])*)?"
#define URI "[a-z][a-z0-9+.-]{0,31}:(//[a-zA-Z0-9._~-]+(:\\d{1,4})?|///" PLAIN "*|" PLAIN "+)" PATH QUERY

const char *format_pattern(const char *name)
{
    static const char *const formats[][2] = {
        { "date", "^" DATE "$" },
        { "time", "^" TIME "$" },
        { "date-time", "^" DATE "T" TIME "$" },
        { "duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" SOME "W)$" },
        { "email", "^" ATOM "(\\." ATOM "){0,2}@" DOMAIN "$" },
        { "hostname", "^" HOST "$" },
        { "ipv4", "^(" OCTET "\\.){3}" OCTET "$" },
        { "ipv6", "^" IPV6 "$" },
        { "uri", "^" URI "$" },
        { "uri-reference", "^(" URI "|([a-zA-Z0-9._~-]+|/" PLAIN "+)" PATH QUERY "|/?" QUERY ")$" },
        { "uuid", UUID(HEX, HEX) },
        /* pydantic's. */
        { "uuid4", UUID("4", "[89abAB]") },
        { "password", "" },
        { "binary", "" },
        { "path", "" },
    };
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcmp(formats[i][0], name) == 0)
            return formats[i][1];
    return NULL;
}
