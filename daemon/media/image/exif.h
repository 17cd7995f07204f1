/* exif.h: which way up a camera was held. */
#pragma once

#include "media/image/image.h"

/* From a TIFF structure, with or without JPEG's "Exif" before it. What is absent or malformed means upright. */
struct orientation exif_orientation(struct str exif);
