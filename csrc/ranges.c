/* Sets of byte ranges of one file, sorted and disjoint. A range may hold bytes. */
#include "supervisor.h"

static int64_t bytes_held;

int64_t ranges_bytes_held(void)
{
    return bytes_held;
}

/* The index of the first range that ends after `offset`. */
static size_t first_after(const struct ranges *set, int64_t offset)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->items[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Set `start` and `stop` to the next stretch that the set lacks. False if none is before `end`. */
bool ranges_next_gap(const struct ranges *set, int64_t *start, int64_t *stop, int64_t end)
{
    size_t index = first_after(set, *start);
    for (; index < set->count && set->items[index].start <= *start && *start < end; index++)
        *start = set->items[index].end;
    *stop = index < set->count ? LESSER(set->items[index].start, end) : end;
    return *start < end;
}

/* Into a gap. `bytes` is copied, and may be NULL. */
void ranges_insert(struct ranges *set, int64_t start, int64_t end, const char *bytes)
{
    if (start >= end)
        return;
    size_t index = first_after(set, start), length = (size_t)(end - start);
    if (!bytes && index && !set->items[index - 1].bytes && set->items[index - 1].end == start) {
        set->items[index - 1].end = end;
        return;
    }
    if (set->count == set->capacity) {
        set->capacity = 2 * set->capacity + 1;
        set->items = resized(set->items, set->capacity * sizeof *set->items);
    }
    struct range *slot = &set->items[index];
    memmove(slot + 1, slot, (set->count++ - index) * sizeof *slot);
    *slot = (struct range){start, end, bytes ? memcpy(resized(NULL, length), bytes, length) : NULL};
    bytes_held += bytes ? end - start : 0;
}

void ranges_remove(struct ranges *set, int64_t start, int64_t end)
{
    size_t first = first_after(set, start), last = first;
    while (start < end && last < set->count && set->items[last].start < end)
        last++;
    if (first == last)
        return;
    struct range head = set->items[first], tail = set->items[last - 1];
    for (struct range *gone = &set->items[first]; gone < &set->items[last]; gone++) {
        bytes_held -= gone->bytes ? gone->end - gone->start : 0;
        if (gone->bytes != head.bytes && gone->bytes != tail.bytes)
            free(gone->bytes);
    }
    memmove(&set->items[first], &set->items[last], (set->count - last) * sizeof *set->items);
    set->count -= last - first;
    ranges_insert(set, head.start, start, head.bytes);
    if (end < tail.end)
        ranges_insert(set, end, tail.end, tail.bytes ? tail.bytes + (end - tail.start) : NULL);
    if (tail.bytes != head.bytes)
        free(tail.bytes);
    free(head.bytes);
}
