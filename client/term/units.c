#include "client/term/units.h"

#include "proto/cc.h"

#include <math.h>
#include <stdio.h>

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

/* Always three digits once there is a prefix, so that a growing number does not jitter. */
static struct unit_text scaled(double value, const char *const *units, size_t count)
{
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < count; unit++)
        value /= 1000;
    int decimals = unit == 0 ? 0 : (value < 99.95) + (value < 9.995);
    struct unit_text unit_text;
    snprintf(unit_text.text, sizeof unit_text.text, "%.*f%s", decimals, value, units[unit]);
    return unit_text;
}

struct unit_text units_bytes(double bytes)
{
    static const char *const units[] = { " B", " kB", " MB", " GB", " TB", " PB", " EB" };
    return scaled(bytes, units, COUNT(units));
}

struct unit_text units_count(double count)
{
    static const char *const units[] = { "", " K", " M", " B", " T" };
    return scaled(count, units, COUNT(units));
}

struct unit_text units_clock(double seconds)
{
    int whole = (int)ceil(fmin(fmax(seconds, 0), 100 * HOUR - 1));
    struct unit_text unit_text;
    if (whole < MINUTE)
        snprintf(unit_text.text, sizeof unit_text.text, "%ds", whole);
    else if (whole < HOUR)
        snprintf(unit_text.text, sizeof unit_text.text, "%dm%02ds", whole / MINUTE, whole % MINUTE);
    else
        snprintf(unit_text.text, sizeof unit_text.text, "%dh%02dm", whole / HOUR, whole % HOUR / MINUTE);
    return unit_text;
}

struct unit_text units_roughly(double seconds)
{
    static const struct {
        const char *name;
        int seconds;
    } units[] = { { "second", 1 }, { "minute", MINUTE },  { "hour", HOUR },
                  { "day", DAY },  { "month", 30 * DAY }, { "year", 365 * DAY } };
    size_t unit = 0;
    while (unit + 1 < COUNT(units) && seconds >= 2.0 * units[unit + 1].seconds) /* "90 minutes" beats "2 hours" */
        unit++;
    double count = round(fmax(seconds, 0) / units[unit].seconds);
    struct unit_text unit_text;
    snprintf(unit_text.text, sizeof unit_text.text, "%.0f %s%s", count, units[unit].name, count == 1 ? "" : "s");
    return unit_text;
}
