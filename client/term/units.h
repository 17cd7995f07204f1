/* units.h: numbers for people to read. Use `.text` within the statement that makes one. */
#pragma once

struct unit_text {
    char text[32];
};

struct unit_text units_bytes(double bytes);     /* "2.67 GB", in powers of 1000 */
struct unit_text units_count(double count);     /* "1.33 B" */
struct unit_text units_clock(double seconds);   /* "3m05s" */
struct unit_text units_roughly(double seconds); /* "3 minutes" */
