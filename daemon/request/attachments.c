#include "request/attachments.h"

#include "checkpoint/aux_shards.h"
#include "media/cancel.h"
#include "models/family.h"

void attachments_done(struct attachments *attachments)
{
    for (size_t i = 0; i < attachments->count; i++)
        mm_embedding_release(attachments->embeddings[i]);
    free(attachments->embeddings);
    free(attachments->skeleton.ids);
    *attachments = (struct attachments){ 0 };
}

static int name_part(const struct media_part *part, struct err *err)
{
    struct str name = { part->filename.at, MIN(part->filename.size, NAME_MAX) };
    if ((name.size = str_valid_utf8(name)))
        err_prefix(err, "%.*s", STR_ARGS(name));
    return err_wrap_param(err, "messages[%zu].content[%zu]", part->message, part->index);
}

static int check_markers(const struct tokenizer *tokenizer, const struct markers *markers, struct err *err)
{
    const char *all[] = { markers->open, markers->pad, markers->close };
    for (size_t i = 0; i < COUNT(all); i++)
        if (tokenizer_find(tokenizer, str_of(all[i])) < 0)
            return err_set(err, ERR_BAD_CHECKPOINT, "tokenizer.json lacks the token %s", all[i]);
    return 0;
}

static int check_modality(const struct model_info *info, const struct media_part *part, struct err *err)
{
    const struct multimodal *multimodal = info->multimodal;
    static const char *const things[] = { "images", "video", "sound" };
    const struct err *fault = &multimodal->faults[part->medium == MEDIUM_SOUND ? MODALITY_AUDIO : MODALITY_VISION];
    const struct markers *markers = mm_config_markers(&multimodal->mm_config, part->medium);
    if (markers)
        return check_markers(info->tokenizer, markers, err);
    if (fault->code)
        return err_set(err, fault->code, "this copy of the model cannot take %s: %s", things[part->medium], fault->msg);
    bool has_tower = json_get(info->config, "vision_config") || json_get(info->config, "audio_config");
    bool as_text = has_tower && family_unused_parts(info->config) & AUX_TOWERS;
    return err_set(
        err, ERR_UNSUPPORTED, "this model cannot take %s%s; use one that has \"%s\" under \"Can do\" in `moe show`",
        things[part->medium], as_text ? ", since moed runs its family as text only" : "", medium_name(part->medium));
}

/* The next place where the template itself wrote `marker`, and not the user's text; or else the text's size. */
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
    struct mm_embedding *embedding;
    size_t at, size;
};

static int by_place(const void *a, const void *b)
{
    size_t first = ((const struct gap *)a)->at, second = ((const struct gap *)b)->at;
    return (first > second) - (first < second);
}

/* Finds each file's placeholder. A template may put a message's images before its sounds, but keeps those of one kind
 * in order. */
static bool find_gaps(const struct attachments *attachments, const struct mm_config *mm_config,
                      const struct chat_prompt *prompt, struct gap *gaps)
{
    size_t next[MEDIUM_COUNT] = { 0 };
    for (size_t i = 0; i < attachments->count; i++) {
        enum medium medium = attachments->embeddings[i]->mm_input.medium;
        const char *placeholder = mm_config_markers(mm_config, medium)->placeholder;
        gaps[i] = (struct gap){ attachments->embeddings[i], find_written(prompt, next[medium], placeholder),
                                strlen(placeholder) };
        next[medium] = gaps[i].at + gaps[i].size;
        if (gaps[i].at == prompt->text.size)
            return false;
    }
    qsort(gaps, attachments->count, sizeof *gaps, by_place);
    return true;
}

static int load_part(const struct mm_context *mm_context, const struct media_part *part, int max_rows,
                     struct mm_embedding **ret, struct err *err)
{
    if (part->fps < 0)
        return err_set(err, ERR_INVALID_REQUEST, "fps must be a number above 0");
    AUTO_BUF struct buf file = { 0 };
    if ((part->url.at ? media_from_url(part->url, mm_context->url_policy, mm_context->cancelled, &file, err)
                      : media_from_data(part->data, &file, err)) < 0)
        return -1;
    *ret = mm_embedding_new(part->medium, part->fps, buf_str(&file), mm_context->tenant);
    struct mm_options options = { mm_context->info->multimodal->mm_config, MAX(max_rows, 0), mm_context->cancelled };
    struct vision_config vision;
    if (part->fps && options.mm_config.vision) {
        vision = *options.mm_config.vision;
        vision.frame_rate = part->fps;
        options.mm_config.vision = &vision;
    }
    if (cancel_check(mm_context->cancelled, err) < 0)
        return -1;
    return encoder_cache_find(mm_context->encoder_cache, ret)
               ? 0
               : mm_input_make(&options, part->medium, buf_str(&file), &(*ret)->mm_input, err);
}

static void copy_text(struct chat_prompt *to, const struct chat_prompt *from, size_t begin, size_t end)
{
    buf_add(&to->text, (struct str){ from->text.at + begin, end - begin });
    buf_add(&to->literal, (struct str){ from->literal.at + begin, end - begin });
}

bool attachments_spell(struct attachments *attachments, const struct mm_config *mm_config, struct chat_prompt *prompt)
{
    AUTO_FREE struct gap *gaps = xcalloc(attachments->count, sizeof *gaps);
    if (!find_gaps(attachments, mm_config, prompt, gaps))
        return false;
    struct chat_prompt spelt = { 0 };
    size_t copied = 0;
    for (size_t i = 0; i < attachments->count; i++) {
        attachments->embeddings[i] = gaps[i].embedding;
        struct str text = buf_str(&gaps[i].embedding->mm_input.text);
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

/* Leaves out a part that `err` is about, with one warning for the request, or else fails. */
static int omit_part(struct media_part *part, const char *reason, struct buf *warnings, struct err *err)
{
    static const char WARNING[] = " Media that cannot be used were left out of the history";
    name_part(part, err);
    if (!part->is_history ||
        (err->code != ERR_INVALID_REQUEST && err->code != ERR_UNSUPPORTED && err->code != ERR_NETWORK))
        return -1;
    part->omitted_since = reason;
    if (!strstr(buf_str(warnings).at, WARNING))
        buf_format(warnings, "%s (%s).", WARNING, err->msg);
    return 0;
}

int attachments_gather(struct attachments *attachments, const struct mm_context *mm_context, struct media_parts *parts,
                       struct buf *warnings, struct err *err)
{
    size_t count = 0;
    for (struct media_part *part = parts->each; part < parts->each + parts->count; part++) {
        if (check_modality(mm_context->info, part, err) == 0)
            count++;
        else if (omit_part(part, "this model takes none", warnings, err) < 0)
            return -1;
    }
    if (count == 0)
        return 0;
    if (count > MAX_ATTACHMENTS)
        return err_set(err, ERR_INVALID_REQUEST, "the messages have %zu images, videos and sounds, and the limit is %d",
                       count, MAX_ATTACHMENTS);

    attachments->embeddings = xcalloc(count, sizeof *attachments->embeddings);
    int room = mm_context->max_rows;
    for (struct media_part *part = parts->each; part < parts->each + parts->count; part++) {
        struct mm_embedding *embedding = NULL;
        if (part->omitted_since)
            continue;
        if (load_part(mm_context, part, room, &embedding, err) < 0) {
            mm_embedding_release(embedding);
            if (omit_part(part, "its file cannot be read", warnings, err) < 0)
                return -1;
            continue;
        }
        attachments->embeddings[attachments->count++] = embedding;
        const struct mm_input *mm_input = &embedding->mm_input;
        part->medium = mm_input->medium;
        room -= mm_input->kept;
        if (!strstr(buf_str(warnings).at, buf_str(&mm_input->warnings).at))
            buf_add(warnings, buf_str(&mm_input->warnings));
    }
    return 0;
}

/* An iterator over the skeleton, which stops at each run's pad token. */
struct walk {
    const struct attachments *attachments;
    const struct tokenizer *tokenizer;
    size_t embedding, run, at;
};

/* Adds the tokens before the next pad token to `out`, and returns that pad's run. NULL at the skeleton's end. */
static const struct run *walk_on(struct walk *walk, struct tokens *out, int32_t *ret_pad)
{
    const struct attachments *attachments = walk->attachments;
    if (walk->embedding < attachments->count &&
        walk->run == attachments->embeddings[walk->embedding]->mm_input.run_count)
        walk->embedding++, walk->run = 0;
    const struct run *run = walk->embedding < attachments->count
                                ? &attachments->embeddings[walk->embedding]->mm_input.runs[walk->run++]
                                : NULL;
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
        if (!tokenizer_is_special(tokenizer, pad)) /* otherwise a user's text could spell a pad */
            break;
        for (int i = 0; i < run->count; i++)
            tokens_add(prompt, pad);
    }
    if (prompt->count > TOKENIZER_MAX_TOKENS)
        return err_set(err, ERR_CONTEXT_OVERFLOW, "the prompt has more than %d tokens; shorten it",
                       TOKENIZER_MAX_TOKENS);
    if (walk.embedding < attachments->count)
        return err_set(err, ERR_BAD_CHECKPOINT, "tokenizer.json lacks the special token %s",
                       attachments->embeddings[walk.embedding]->mm_input.runs[walk.run - 1].pad);
    return 0;
}

struct mm_embedding *attachments_next(struct attachments *attachments, struct encoder_cache *encoder_cache)
{
    for (size_t i = 0; i < attachments->count; i++)
        if (!mm_embedding_is_whole(attachments->embeddings[i]) &&
            !encoder_cache_find(encoder_cache, &attachments->embeddings[i]))
            return attachments->embeddings[i];
    return NULL;
}

void attachments_place(const struct attachments *attachments, const struct model_info *info, struct tokens *prompt,
                       struct tokens *tokens, const float **rows)
{
    struct walk walk = { attachments, info->tokenizer };
    int32_t pad;
    for (const struct run *run; (run = walk_on(&walk, tokens, &pad));) {
        const struct mm_embedding *embedding = attachments->embeddings[walk.embedding];
        for (int row = run->first; row < run->first + run->count; row++) {
            rows[tokens->count] = embedding->rows + (size_t)row * info->model->hidden_size;
            prompt->ids[tokens->count] = pad;
            tokens_add(tokens, mm_embedding_token(embedding, row));
        }
    }
    for (size_t i = 0; i < tokens->count; i++)
        prompt->ids[i] = rows[i] ? prompt->ids[i] : tokens->ids[i];
}
