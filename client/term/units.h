/* units.h: numbers for people to read. Use `.text` within the statement that makes one. */
#pragma once

struct figure {
    char text[32];
};

struct figure units_bytes(double bytes);     /* "2.67 GB", in powers of 1000 */
struct figure units_count(double count);     /* "1.33 B" */
struct figure units_clock(double seconds);   /* "3m05s" */
struct figure units_roughly(double seconds); /* "3 minutes" */
