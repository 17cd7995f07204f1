#include "client/term/progress_bar.h"

#include "client/term/display.h"
#include "client/term/units.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <math.h>

enum { WINDOW_SECONDS = 3, LEAST_LABEL = 12, LEAST_BAR = 8, MOST_BAR = 40 };

enum detail { SHARE, AMOUNTS, TIME_LEFT, RATE };

void progress_bar_update(struct progress_bar *bar, double done, double now)
{
    struct progress_sample progress_sample = { now, done };
    /* Bytes that were there at the first sample took no time, and work that starts over has a new rate. */
    if (!bar->started || done < bar->latest.done)
        bar->older = bar->newer = progress_sample;
    if (now - bar->newer.time >= WINDOW_SECONDS) {
        bar->older = bar->newer;
        bar->newer = progress_sample;
    }
    bar->latest = progress_sample;
    bar->started = true;
}

double progress_bar_rate(const struct progress_bar *bar)
{
    double seconds = bar->latest.time - bar->older.time;
    return seconds < 0.5 ? 0 : (bar->latest.done - bar->older.done) / seconds;
}

static double share_done(const struct progress_bar *bar)
{
    return bar->total > 0 ? fmin(fmax(bar->latest.done / bar->total, 0), 1) : 1;
}

/* Each field has a fixed width, so that the bar keeps its length. */
static char *format_stats(const struct progress_bar *bar, enum detail detail)
{
    double done = bar->latest.done, total = bar->total, rate = progress_bar_rate(bar);
    AUTO_FREE char *amounts = bar->in_bytes
                                  ? xformat("  %7s / %s", units_bytes(done).text, units_bytes(total).text)
                                  : xformat("  %*.0f / %.0f tokens", (int)log10(fmax(total, 1)) + 1, done, total);
    AUTO_FREE char *speed = xformat("%s/s", (bar->in_bytes ? units_bytes : units_count)(rate).text);
    AUTO_FREE char *left = xformat("%s left", units_clock(rate > 0 ? (total - done) / rate : 0).text);
    int speed_width = detail >= RATE ? 11 : 0, left_width = detail >= TIME_LEFT ? 12 : 0;
    return xformat("%4d%%%s%*s%*s", (int)(100 * share_done(bar)), detail >= AMOUNTS ? amounts : "", speed_width,
                   speed_width && rate > 0 ? speed : "", left_width, left_width && rate > 0 ? left : "");
}

/* Returns the bar with its brackets and a space before it, or "" if `room` is too little. */
static char *draw_bar(double share, int room)
{
    char cells[MOST_BAR + 1] = "";
    int length = MIN(room - 3, MOST_BAR);
    if (length < LEAST_BAR)
        return xstrdup("");
    memset(cells, '=', (size_t)(share * length));
    return xformat(" [%-*s]", length, cells);
}

char *progress_bar_line(const struct progress_bar *bar, const char *label, int width)
{
    enum detail detail = RATE;
    AUTO_FREE char *tail = format_stats(bar, detail);
    while (detail > SHARE && (int)strlen(tail) + LEAST_LABEL > width) {
        free(tail);
        tail = format_stats(bar, --detail);
    }
    int room = width - (int)strlen(tail), room_beside_bar = room - LEAST_BAR - 3;
    AUTO_FREE char *head = display_fit(label, room_beside_bar >= LEAST_LABEL ? room_beside_bar : room);
    AUTO_FREE char *middle = draw_bar(share_done(bar), room - display_width(head));
    AUTO_FREE char *line = xformat("%s%s%s", head, middle, tail);
    return display_fit(line, width);
}
