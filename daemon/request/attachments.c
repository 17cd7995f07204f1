#include "request/attachments.h"

#include "media/cancel.h"

void attachments_done(struct attachments *attachments)
{
    for (size_t i = 0; i < attachments->count; i++)
        percept_release(attachments->percepts[i]);
    free(attachments->percepts);
    free(attachments->skeleton.ids);
    *attachments = (struct attachments){ 0 };
}

static int name_part(const struct part *part, struct err *err)
{
    struct str name = { part->filename.at, MIN(part->filename.size, NAME_MAX) };
    if ((name.size = str_valid_utf8(name)))
        err_prefix(err, "%.*s", STR_ARGS(name));
    return err_wrap(err, "messages[%zu].content[%zu]", part->message, part->index);
}

static int check_markers(const struct tokenizer *tokenizer, const struct markers *markers, struct err *err)
{
    const char *all[] = { markers->open, markers->pad, markers->close };
    for (size_t i = 0; i < COUNT(all); i++)
        if (tokenizer_find(tokenizer, str_of(all[i])) < 0)
            return err_set(err, ERR_BAD_CHECKPOINT, "tokenizer.json lacks the token %s", all[i]);
    return 0;
}

static int check_sense(const struct profile *profile, const struct part *part, struct err *err)
{
    const struct perception *perception = profile->perception;
    static const char *const things[] = { "images", "video", "sound" };
    const struct err *fault = &perception->faults[part->medium == MEDIUM_SOUND ? SENSE_HEARING : SENSE_SIGHT];
    const struct markers *markers = senses_markers(&perception->senses, part->medium);
    if (markers)
        return check_markers(profile->tokenizer, markers, err);
    if (fault->code)
        return err_set(err, fault->code, "this copy of the model cannot take %s: %s", things[part->medium], fault->msg);
    return err_set(err, ERR_UNSUPPORTED,
                   "this model cannot take %s; use one with \"%s\" among its capabilities in `moe show`",
                   things[part->medium], medium_name(part->medium));
}

/* Where the template itself next wrote that, or else the text's size. */
static size_t find_written(const struct chat_prompt *prompt, size_t from, const char *marker)
{
    size_t size = strlen(marker);
    for (const char *at; (at = memmem(prompt->text.at + from, prompt->text.size - from, marker, size)); from++) {
        from = (size_t)(at - prompt->text.at);
        size_t written = 0;
        while (written < size && !prompt->literal.at[from + written])
            written++;
        if (written == size)
            return from;
    }
    return prompt->text.size;
}

struct gap {
    struct percept *percept;
    size_t at, size;
};

static int by_place(const void *a, const void *b)
{
    size_t first = ((const struct gap *)a)->at, second = ((const struct gap *)b)->at;
    return (first > second) - (first < second);
}

/* A template may put a message's pictures before its sounds, but keeps those of one kind in order. */
static bool find_gaps(const struct attachments *attachments, const struct senses *senses,
                      const struct chat_prompt *prompt, struct gap *gaps)
{
    size_t next[MEDIUM_COUNT] = { 0 };
    for (size_t i = 0; i < attachments->count; i++) {
        enum medium medium = attachments->percepts[i]->stimulus.medium;
        const char *placeholder = senses_markers(senses, medium)->placeholder;
        gaps[i] = (struct gap){ attachments->percepts[i], find_written(prompt, next[medium], placeholder),
                                strlen(placeholder) };
        next[medium] = gaps[i].at + gaps[i].size;
        if (gaps[i].at == prompt->text.size)
            return false;
    }
    qsort(gaps, attachments->count, sizeof *gaps, by_place);
    return true;
}

static int perceive(const struct gathering *gathering, const struct part *part, int most_rows, struct percept **ret,
                    struct err *err)
{
    if (part->fps < 0)
        return err_set(err, ERR_INVALID_REQUEST, "fps must be a number above 0");
    AUTO_BUF struct buf file = { 0 };
    if ((part->url.at ? origin_of_url(part->url, gathering->reach, gathering->cancelled, &file, err)
                      : origin_of_data(part->data, &file, err)) < 0)
        return -1;
    *ret = percept_new(part->medium, part->fps, buf_str(&file), gathering->tenant);
    struct intake intake = { gathering->profile->perception->senses, MAX(most_rows, 0), gathering->cancelled };
    struct sight sight;
    if (part->fps && intake.senses.sight) {
        sight = *intake.senses.sight;
        sight.frame_rate = part->fps;
        intake.senses.sight = &sight;
    }
    if (cancel_check(gathering->cancelled, err) < 0)
        return -1;
    return percepts_recall(gathering->known, ret)
               ? 0
               : stimulus_make(&intake, part->medium, buf_str(&file), &(*ret)->stimulus, err);
}

static void copy_text(struct chat_prompt *to, const struct chat_prompt *from, size_t begin, size_t end)
{
    buf_add(&to->text, (struct str){ from->text.at + begin, end - begin });
    buf_add(&to->literal, (struct str){ from->literal.at + begin, end - begin });
}

bool attachments_spell(struct attachments *attachments, const struct senses *senses, struct chat_prompt *prompt)
{
    AUTO_FREE struct gap *gaps = xcalloc(attachments->count, sizeof *gaps);
    if (!find_gaps(attachments, senses, prompt, gaps))
        return false;
    struct chat_prompt spelt = { 0 };
    size_t copied = 0;
    for (size_t i = 0; i < attachments->count; i++) {
        attachments->percepts[i] = gaps[i].percept;
        struct str text = buf_str(&gaps[i].percept->stimulus.text);
        AUTO_FREE char *trusted = xcalloc(text.size, 1);
        copy_text(&spelt, prompt, copied, gaps[i].at);
        buf_add(&spelt.text, text);
        buf_add(&spelt.literal, (struct str){ trusted, text.size });
        copied = gaps[i].at + gaps[i].size;
    }
    copy_text(&spelt, prompt, copied, prompt->text.size);
    chat_prompt_done(prompt);
    *prompt = spelt;
    return true;
}

int attachments_gather(struct attachments *attachments, const struct gathering *gathering, struct parts *parts,
                       struct buf *remarks, struct err *err)
{
    if (parts->count > MAX_ATTACHMENTS)
        return err_set(err, ERR_INVALID_REQUEST, "the messages have %zu images, videos and sounds, and the limit is %d",
                       parts->count, MAX_ATTACHMENTS);
    for (const struct part *part = parts->each; part < parts->each + parts->count; part++)
        if (check_sense(gathering->profile, part, err) < 0)
            return name_part(part, err);

    attachments->percepts = xcalloc(parts->count, sizeof *attachments->percepts);
    int room = gathering->most_rows;
    for (struct part *part = parts->each; part < parts->each + parts->count; part++) {
        struct percept **percept = &attachments->percepts[attachments->count++];
        if (perceive(gathering, part, room, percept, err) < 0)
            return name_part(part, err);
        const struct stimulus *stimulus = &(*percept)->stimulus;
        part->medium = stimulus->medium;
        room -= stimulus->kept;
        if (!strstr(buf_str(remarks).at, buf_str(&stimulus->remarks).at))
            buf_add(remarks, buf_str(&stimulus->remarks));
    }
    return 0;
}

/* A walk along the skeleton, which stops at each run's pad. */
struct walk {
    const struct attachments *attachments;
    const struct tokenizer *tokenizer;
    size_t percept, run, at;
};

/* Adds the text's tokens up to the next pad to `out`, and gives that pad's run. NULL at the skeleton's end. */
static const struct run *walk_on(struct walk *walk, struct tokens *out, int32_t *ret_pad)
{
    const struct attachments *attachments = walk->attachments;
    if (walk->percept < attachments->count && walk->run == attachments->percepts[walk->percept]->stimulus.run_count)
        walk->percept++, walk->run = 0;
    const struct run *run =
        walk->percept < attachments->count ? &attachments->percepts[walk->percept]->stimulus.runs[walk->run++] : NULL;
    *ret_pad = run ? tokenizer_find(walk->tokenizer, str_of(run->pad)) : -1;
    while (walk->at < attachments->skeleton.count) {
        int32_t token = attachments->skeleton.ids[walk->at++];
        if (token == *ret_pad)
            return run;
        tokens_add(out, token);
    }
    return NULL;
}

int attachments_adopt(struct attachments *attachments, const struct tokenizer *tokenizer, struct tokens *prompt,
                      struct err *err)
{
    attachments->skeleton = *prompt;
    *prompt = (struct tokens){ 0 };
    struct walk walk = { attachments, tokenizer };
    int32_t pad;
    for (const struct run *run; (run = walk_on(&walk, prompt, &pad)) && prompt->count <= TOKENIZER_MAX_TOKENS;) {
        if (!tokenizer_is_special(tokenizer, pad)) /* or a user's text could make one */
            break;
        for (int i = 0; i < run->count; i++)
            tokens_add(prompt, pad);
    }
    if (prompt->count > TOKENIZER_MAX_TOKENS)
        return err_set(err, ERR_CONTEXT_OVERFLOW, "the prompt has more than %d tokens; shorten it",
                       TOKENIZER_MAX_TOKENS);
    if (walk.percept < attachments->count)
        return err_set(err, ERR_BAD_CHECKPOINT, "tokenizer.json lacks the special token %s",
                       attachments->percepts[walk.percept]->stimulus.runs[walk.run - 1].pad);
    return 0;
}

struct percept *attachments_next(struct attachments *attachments, struct percepts *known)
{
    for (size_t i = 0; i < attachments->count; i++)
        if (!percept_is_whole(attachments->percepts[i]) && !percepts_recall(known, &attachments->percepts[i]))
            return attachments->percepts[i];
    return NULL;
}

void attachments_place(const struct attachments *attachments, const struct profile *profile, struct tokens *prompt,
                       struct tokens *tokens, const float **rows)
{
    struct walk walk = { attachments, profile->tokenizer };
    int32_t pad;
    for (const struct run *run; (run = walk_on(&walk, tokens, &pad));) {
        const struct percept *percept = attachments->percepts[walk.percept];
        for (int row = run->first; row < run->first + run->count; row++) {
            rows[tokens->count] = percept->rows + (size_t)row * profile->model->width;
            prompt->ids[tokens->count] = pad;
            tokens_add(tokens, percept_token(percept, row));
        }
    }
    for (size_t i = 0; i < tokens->count; i++)
        prompt->ids[i] = rows[i] ? prompt->ids[i] : tokens->ids[i];
}
