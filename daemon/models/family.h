/* family.h: from config.json and the names of tensors to a model description. */
#pragma once

#include "models/tower.h"

/* The model borrows from the checkpoint. With no checkpoint the config alone is checked, and the model's weights are
 * placeholders. */
MUST_USE int family_describe(struct json_object *config, const struct checkpoint *checkpoint, struct model **ret,
                             struct err *err);

/* The towers of a model that has been described. What is wrong with one costs it only that sense. */
struct multimodal *family_describe_multimodal(struct json_object *config, const struct fileset *files,
                                              const struct checkpoint *checkpoint, struct model *model);
