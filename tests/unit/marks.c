#include "tests/unit/marks.h"

char *mark_literal(struct str text, const char *literal)
{
    struct buf marked = { 0 };
    bool inside = false;
    for (size_t i = 0; i < text.size; i++) {
        if (inside != (literal[i] != 0)) {
            inside = !inside;
            buf_add(&marked, str_of(inside ? "«" : "»"));
        }
        buf_add(&marked, (struct str){ text.at + i, 1 });
    }
    buf_add(&marked, str_of(inside ? "»" : ""));
    return marked.at;
}
