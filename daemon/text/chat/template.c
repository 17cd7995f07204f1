#include "text/chat/template.h"

#include "base/file.h"
#include "proto/util/mem.h"
#include "text/chat/adapt.h"
#include "text/chat/conversation.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer/files.h"

/* Both are unset for one that the model does not have. */
struct variant {
    struct jinja *parsed;
    struct err fault;
    struct buf source;
};

struct chat_template {
    struct variant plain, tool_use;
    struct json_object *tokens; /* name -> text; only read, so that threads can share it */
};

static bool is_present(const struct variant *variant)
{
    return variant->parsed || variant->fault.code != ERR_NONE;
}

bool chat_template_exists(const struct chat_template *template)
{
    return is_present(&template->plain) || is_present(&template->tool_use);
}

static void load_file(struct variant *variant, const struct fileset *files, const char *name)
{
    AUTO_FREE char *path = fileset_path(files, name);
    struct buf *source = &variant->source;
    if (path && (file_read(path, JINJA_MAX_SOURCE, source, &variant->fault) < 0 ||
                 file_refuse_lfs_pointer(buf_str(source), &variant->fault) < 0 ||
                 jinja_parse(str_without_bom(buf_str(source)), &variant->parsed, &variant->fault) < 0))
        err_prefix(&variant->fault, "%s", name);
    else if (path && source->size == 0)
        err_write(&variant->fault, ERR_BAD_CHECKPOINT, "%s is empty; download it again, or delete it", name);
}

static void load_string(struct variant *variant, struct json_object *source, const char *file)
{
    if (!source || is_present(variant))
        return;
    buf_add(&variant->source, json_str(source));
    if (!json_is_string(source))
        err_write(&variant->fault, ERR_BAD_CHECKPOINT, "the chat template in %s is not a string", file);
    else if (jinja_parse(json_str(source), &variant->parsed, &variant->fault) < 0)
        err_prefix(&variant->fault, "the chat template in %s", file);
}

/* `chat_template` is a string or a list of {name, template}. */
static void load_member(struct chat_template *template, const struct json_object *config, const char *file)
{
    struct json_object *member = json_get(config, "chat_template");
    if (!json_is_array(member))
        load_string(&template->plain, member, file);
    for (size_t i = 0; i < json_length(member); i++) {
        const char *name = json_text(json_item(member, i), "name", "");
        struct json_object *source = json_get(json_item(member, i), "template");
        if (strcmp(name, "default") == 0)
            load_string(&template->plain, source, file);
        else if (strcmp(name, "tool_use") == 0)
            load_string(&template->tool_use, source, file);
    }
}

static int load_variants(struct chat_template *template, const struct fileset *files, const struct json_object *config,
                         struct err *err)
{
    load_file(&template->plain, files, "chat_template.jinja");
    load_file(&template->tool_use, files, "additional_chat_templates/tool_use.jinja");
    if (!chat_template_exists(template))
        load_member(template, config, "tokenizer_config.json");
    if (chat_template_exists(template))
        return 0;
    AUTO(json_object) *processor = NULL;
    if (fileset_json(files, "chat_template.json", false, &processor, err) < 0)
        return -1;
    load_member(template, processor, "chat_template.json");
    if (!chat_template_exists(template)) /* some builds of Qwen4 move its tokenizer.json up, and leave this behind */
        load_file(&template->plain, files, TOKENIZER_COMPAT "chat_template.jinja");
    return 0;
}

/* A token is a string or {content}, and null takes one away. */
static void add_tokens(struct json_object *tokens, struct json_object *map, const char *name_ending)
{
    if (!json_is_object(map))
        return;
    json_object_object_foreach (map, name, token) {
        struct json_object *text = json_is_object(token) ? json_get(token, "content") : token;
        if (!token)
            json_object_object_del(tokens, name);
        else if (ends_with(name, name_ending) && json_is_string(text))
            json_set(tokens, name, json_from_str(json_str(text)));
    }
}

static void add_tokens_of_file(struct json_object *tokens, struct json_object *file)
{
    add_tokens(tokens, file, "_token");
    add_tokens(tokens, json_get(file, "extra_special_tokens"), "");
}

/* transformers reads special_tokens_map.json only beside a config of the older kind, and then lets it win. */
static int load_tokens(struct chat_template *template, const struct fileset *files, struct json_object *config,
                       struct err *err)
{
    AUTO(json_object) *legacy = NULL;
    if (!json_get(config, "added_tokens_decoder") &&
        tokenizer_file_json(files, "special_tokens_map.json", false, &legacy, err) < 0)
        return -1;
    template->tokens = json_object_new_object();
    add_tokens_of_file(template->tokens, config);
    add_tokens_of_file(template->tokens, legacy);
    return 0;
}

int chat_template_open(const struct fileset *files, struct chat_template **ret, struct err *err)
{
    AUTO(json_object) *config = NULL;
    AUTO(chat_template) *template = xcalloc(1, sizeof *template);
    if (tokenizer_file_json(files, "tokenizer_config.json", false, &config, err) < 0 ||
        load_variants(template, files, config, err) < 0 || load_tokens(template, files, config, err) < 0)
        return -1;
    *ret = TAKE(template);
    return 0;
}

int chat_template_replace(const struct chat_template *published, struct str source, struct chat_template **ret,
                          struct err *err)
{
    AUTO(chat_template) *template = xcalloc(1, sizeof *template);
    struct err fault;
    source = str_without_bom(source);
    if (source.size == 0)
        return err_set(err, ERR_INVALID_REQUEST, "the template is empty");
    if (jinja_parse(source, &template->plain.parsed, &fault) < 0)
        return err_set(err, fault.code == ERR_BAD_CHECKPOINT ? ERR_INVALID_REQUEST : fault.code, "the template: %s",
                       fault.msg);
    buf_add(&template->plain.source, source);
    template->tokens = json_object_new_object();
    add_tokens(template->tokens, published ? published->tokens : NULL, "");
    *ret = TAKE(template);
    return 0;
}

static void variant_done(struct variant *variant)
{
    jinja_free(variant->parsed);
    buf_done(&variant->source);
}

void chat_template_free(struct chat_template *template)
{
    if (!template)
        return;
    variant_done(&template->plain);
    variant_done(&template->tool_use);
    json_object_put(template->tokens);
    free(template);
}

bool chat_template_mentions(const struct chat_template *template, const char *text)
{
    return template &&
           (strstr(buf_str(&template->plain.source).at, text) || strstr(buf_str(&template->tool_use.source).at, text));
}

static const struct variant *variant_for(const struct chat_template *template, const struct json_object *tools)
{
    return json_length(tools) > 0 && is_present(&template->tool_use) ? &template->tool_use : &template->plain;
}

bool chat_template_probe(const struct chat_template *template, struct json_object *variables, struct buf *ret_text)
{
    const struct jinja *parsed = template ? variant_for(template, json_get(variables, "tools"))->parsed : NULL;
    if (!parsed)
        return false;
    json_object_object_foreach (template->tokens, name, token)
        json_set(variables, name, json_from_str(json_str(token)));
    return jinja_probe(parsed, variables, ret_text);
}

/* transformers leaves a null content out, which some templates test for and others trip over. Those get "". */
static int render(const struct jinja *parsed, struct json_object *variables, const struct chat_input *input,
                  struct chat_prompt *ret, struct err *err)
{
    if (jinja_render(parsed, variables, input->now, input->cancelled, &ret->text, &ret->literal, err) == 0)
        return 0;
    if (conversation_fill_content(variables) &&
        jinja_render(parsed, variables, input->now, input->cancelled, &ret->text, &ret->literal, err) == 0)
        return 0;
    return err_wrap(err, "the chat template");
}

int chat_render(const struct chat_template *template, const struct chat_input *input, struct chat_prompt *ret,
                struct err *err)
{
    if (!chat_template_exists(template))
        return err_set(err, ERR_UNSUPPORTED,
                       "this model has no chat template, so it can only complete text; `moe configure --template` "
                       "gives it one");
    AUTO(json_object) *variables = json_object_new_object();
    json_object_object_foreach (template->tokens, name, token)
        json_set(variables, name, jinja_trusted_string(json_str(token)));
    ret->continued = CONTINUED_NOTHING;
    if (conversation_add_variables(input, variables, err) < 0 ||
        (input->continuation && continuation_tag(variables, input->continuation, &ret->continued, err) < 0))
        return -1;
    if (json_length(input->documents) > 0 && !chat_template_mentions(template, "documents"))
        return err_param(err, ERR_UNSUPPORTED, "documents",
                         "cannot be shown by this model's chat template; put their text in a message");

    const struct variant *variant = variant_for(template, input->tools);
    if (!is_present(variant))
        return err_set(err, ERR_INVALID_REQUEST, "the model's only chat template is for requests with tools");
    if (!variant->parsed)
        return err_set(err, variant->fault.code, "%s", variant->fault.msg);
    if (adapt_variables(template, variant->parsed, input->tokenizer, variables, err) < 0 ||
        render(variant->parsed, variables, input, ret, err) < 0)
        return -1;
    return input->continuation ? continuation_cut(ret, err) : 0;
}

void chat_prompt_done(struct chat_prompt *prompt)
{
    buf_done(&prompt->text);
    buf_done(&prompt->literal);
}
