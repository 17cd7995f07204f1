/* Each operation of each target, at its true widths. */
#include "tests/gpu/targets.h"

#include "tests/gpu/checks.h"

#include <string.h>

enum { PROMPT_ROWS = 70, CONTEXT = 2048 };
enum { QUICK_PROMPT_ROWS = 33, QUICK_CONTEXT = 1024, QUICK_VOCABULARY = 8192, QUICK_OUTPUTS = 256 };

/* Targets share some pieces. All are static, so their padding is zero. */
static bool came_before(const struct piece *piece)
{
    size_t skipped = offsetof(struct piece, matrices);
    for (const struct target *target = targets;; target++) {
        for (const struct piece *other = target->pieces; other->name; other++) {
            if (other == piece)
                return false;
            if (other->kind == piece->kind &&
                memcmp((const char *)other + skipped, (const char *)piece + skipped, sizeof *piece - skipped) == 0)
                return true;
        }
    }
}

/* An emulator has no time for a whole vocabulary, nor for a prompt through all of a matrix. Every product keeps the
 * true length of its sums, but for the second of an MLP's. */
static struct piece abridged(struct piece piece, int rows)
{
    int most = rows > 1 ? QUICK_OUTPUTS : piece.matrices[0].rows > 4 * QUICK_VOCABULARY ? QUICK_VOCABULARY : INT_MAX;
    for (int i = 0; i < 3; i++)
        piece.matrices[i].rows = MIN(piece.matrices[i].rows, most);
    if (piece.kind == MLP || piece.kind == EXPERTS)
        piece.matrices[DOWN].cols = piece.matrices[UP].rows;
    if (piece.kind == EXPERTS && rows > 1) {
        piece.experts = 3;
        piece.routing.active = 2;
    }
    return piece;
}

static void check_piece(struct rig *rig, const struct piece *piece, struct trial trial, int context)
{
    static void (*const plain[])(struct rig *, const struct piece *, struct trial) = {
        [EMBED] = check_embed, [GATHER] = check_gather, [PROJECT] = check_project, [MLP] = check_mlp,
        [ROUTE] = check_route, [SCAN] = check_scan,     [SAMPLE] = check_sample,
    };
    if (piece->kind == EXPERTS)
        check_experts(rig, piece, trial, AT_ONCE);
    else if (piece->kind == ATTEND)
        check_attend(rig, piece, trial, context);
    else
        plain[piece->kind](rig, piece, trial);
}

static void wide_case(struct rig *rig, const char *target, const struct piece *piece, int rows, bool quick)
{
    if (!case_begin(rig, "%s/%s/%d", target, piece->name, rows))
        return;
    struct piece used = quick ? abridged(*piece, rows) : *piece;
    check_piece(rig, &used, (struct trial){ rows, .exact = true }, quick ? QUICK_CONTEXT : CONTEXT);
    case_end(rig);
}

void wide_cases(struct rig *rig, bool quick)
{
    for (const struct target *target = targets; target < targets + TARGET_COUNT; target++) {
        for (const struct piece *piece = target->pieces; piece->name; piece++) {
            if (came_before(piece) || (piece->kind == SAMPLE && !rig_has_card(rig)))
                continue;
            bool decodes_too = piece->kind == ATTEND || piece->kind == SCAN || piece->kind == SAMPLE;
            if (!decodes_too)
                wide_case(rig, target->name, piece, 1, quick);
            if (piece->repeats == 1 && piece->kind != MLP) /* about the vocabulary, for which there are few rows */
                wide_case(rig, target->name, piece, 8, quick);
            else
                wide_case(rig, target->name, piece, quick ? QUICK_PROMPT_ROWS : PROMPT_ROWS, quick);
        }
    }
    wide_tower_cases(rig, quick);
}
