#include "client/term/progress_bar.h"

#include "client/basics.h"
#include "client/term/display.h"
#include "client/term/units.h"

#include <math.h>

enum { WINDOW_SECONDS = 3, LEAST_LABEL = 12, LEAST_BAR = 8, MOST_BAR = 40 };

enum detail { SHARE, AMOUNTS, TIME_LEFT, RATE };

void meter_update(struct meter *meter, double done, double now)
{
    struct reading reading = { now, done };
    /* What was there at the first reading took no time, and work that starts over says nothing of what follows. */
    if (!meter->started || done < meter->latest.done)
        meter->older = meter->newer = reading;
    if (now - meter->newer.time >= WINDOW_SECONDS) {
        meter->older = meter->newer;
        meter->newer = reading;
    }
    meter->latest = reading;
    meter->started = true;
}

double meter_rate(const struct meter *meter)
{
    double seconds = meter->latest.time - meter->older.time;
    return seconds < 0.5 ? 0 : (meter->latest.done - meter->older.done) / seconds;
}

static double share_done(const struct meter *meter)
{
    return meter->total > 0 ? fmin(fmax(meter->latest.done / meter->total, 0), 1) : 1;
}

/* Each field has a fixed width, so that the bar keeps its length. */
static char *figures(const struct meter *meter, enum detail detail)
{
    double done = meter->latest.done, total = meter->total, rate = meter_rate(meter);
    AUTO_FREE char *amounts = meter->in_bytes
                                  ? formatted("  %7s / %s", units_bytes(done).text, units_bytes(total).text)
                                  : formatted("  %*.0f / %.0f tokens", (int)log10(fmax(total, 1)) + 1, done, total);
    AUTO_FREE char *speed = formatted("%s/s", (meter->in_bytes ? units_bytes : units_count)(rate).text);
    AUTO_FREE char *left = formatted("%s left", units_clock(rate > 0 ? (total - done) / rate : 0).text);
    int speed_width = detail >= RATE ? 11 : 0, left_width = detail >= TIME_LEFT ? 12 : 0;
    return formatted("%4d%%%s%*s%*s", (int)(100 * share_done(meter)), detail >= AMOUNTS ? amounts : "", speed_width,
                     speed_width && rate > 0 ? speed : "", left_width, left_width && rate > 0 ? left : "");
}

/* With its brackets and the space before it, or nothing if `room` is too little. */
static char *bar(double share, int room)
{
    char cells[MOST_BAR + 1] = "";
    int length = MIN(room - 3, MOST_BAR);
    if (length < LEAST_BAR)
        return formatted("%s", "");
    memset(cells, '=', (size_t)(share * length));
    return formatted(" [%-*s]", length, cells);
}

char *meter_line(const struct meter *meter, const char *label, int width)
{
    enum detail detail = RATE;
    AUTO_FREE char *tail = figures(meter, detail);
    while (detail > SHARE && (int)strlen(tail) + LEAST_LABEL > width) {
        free(tail);
        tail = figures(meter, --detail);
    }
    int room = width - (int)strlen(tail), room_beside_bar = room - LEAST_BAR - 3;
    AUTO_FREE char *head = display_fit(label, room_beside_bar >= LEAST_LABEL ? room_beside_bar : room);
    AUTO_FREE char *middle = bar(share_done(meter), room - display_width(head));
    AUTO_FREE char *line = formatted("%s%s%s", head, middle, tail);
    return display_fit(line, width);
}
