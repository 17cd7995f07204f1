/* sort.c: Python's sorted(). */
#include "text/jinja/value.h"

struct sorter {
    struct run *run;
    struct list keys;
    enum order overtakes; /* how a later key compares with one that it must come before */
    size_t *spare;
};

static void merge_sort(const struct sorter *sorter, size_t *indexes, size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2, *early = sorter->spare;
    merge_sort(sorter, indexes, half);
    merge_sort(sorter, indexes + half, count - half);

    run_charge(sorter->run, count);
    memcpy(early, indexes, half * sizeof *indexes);
    const struct value *keys = sorter->keys.at;
    for (size_t i = 0, late = half, out = 0; i < half; out++) {
        bool passes =
            late < count && value_order(sorter->run, keys[indexes[late]], keys[early[i]]) == sorter->overtakes;
        indexes[out] = passes ? indexes[late++] : early[i++];
    }
}

struct list sort_by_keys(struct run *run, struct list items, struct list keys, bool reverse)
{
    size_t *indexes = run_alloc(run, 2 * items.count, sizeof *indexes);
    for (size_t i = 0; i < items.count; i++)
        indexes[i] = i;
    struct sorter sorter = { run, keys, reverse ? ORDER_GREATER : ORDER_LESS, indexes + items.count };
    merge_sort(&sorter, indexes, items.count);

    struct list sorted = list_new(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        list_add(run, &sorted, items.at[indexes[i]]);
    return sorted;
}
