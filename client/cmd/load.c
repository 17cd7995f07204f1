/* moe load: loads a model, or changes how long it stays loaded, without generating anything. */
#include "client/cmd/verb.h"
#include "client/model.h"
#include "client/model_path.h"
#include "client/term/console.h"
#include "client/term/spinner.h"
#include "client/term/units.h"

static int run(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL, *row = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = model_inspect_or_pull(rpc, name, &model)) ||
        (status = spinner_load_model(rpc, name, call->flags, &row)))
        return status;
    double ram = json_number(row, "ram_bytes", 0), vram = json_number(row, "vram_bytes", 0);
    AUTO_FREE char *size = vram > 0 ? xformat("%s VRAM, %s RAM", units_bytes(vram).text, units_bytes(ram).text)
                                    : xstrdup(units_bytes(ram).text);
    if (call->json)
        console_json(row);
    else
        console_print("Loaded: %s (%s%s)\n", json_text(row, "model", ""), size,
                      json_flag(row, "pinned", false) ? ", pinned" : "");
    return 0;
}

const struct verb verb_load = {
    .name = "load",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Put a model in memory, or pin or unpin it",
    .flags =
        (const struct flag[]){
            { "keep-alive", FLAG_DURATION, "TIME", "stay loaded while idle, as 5m; -1 is for ever", -1e9, 1e9 },
            { "pin", FLAG_SWITCH, NULL, "never give way to other models; --pin=false unpins" },
            { "quantize", FLAG_CHOICE, QUANTIZE_CHOICES, "round floats at load, as `moe run` does" },
            { 0 },
        },
    .run = run,
};
