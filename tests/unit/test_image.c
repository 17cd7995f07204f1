#include "tests/unit/media.h"

#include "media/image/image.h"

#include <stdio.h>

static int try_decode(struct str file, struct err *err)
{
    struct image image = { 0 };
    int status = image_decode(file, &image, err);
    free(image.rgb);
    return status;
}

static char *find(const struct buf *file, struct str bytes)
{
    char *at = memmem(file->at, file->size, bytes.at, bytes.size);
    assert_non_null(at);
    return at;
}

TEST(pictures_are_as_pillow_shows_them)
{
    AUTO(json_object) *cases = media_expected("pictures");
    json_object_object_foreach (cases, name, wanted) {
        AUTO_BUF struct buf file = media_file(name);
        struct image image;
        struct err err;
        assert_ok(image_decode(buf_str(&file), &image, &err), err);
        assert_int_equal(image.extent.width, json_integer(wanted, "width", 0));
        assert_int_equal(image.extent.height, json_integer(wanted, "height", 0));
        const char *hex = json_text(wanted, "rgb", "");
        for (int i = 0; i < image.extent.width * image.extent.height * 3; i++) {
            long level = strtol((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
            if (labs(image.rgb[i] - level) > 1)
                fail_msg("%s[%d]: got %d, want %ld", name, i, image.rgb[i], level);
        }
        free(image.rgb);
    }
}

TEST(other_formats_are_refused_by_name)
{
    const struct {
        struct str file;
        const char *name;
    } cases[] = {
        { BYTES("GIF89a"), "GIF" },
        { BYTES("\0\0\0\030ftypheic"), "HEIC" },
        { BYTES("\0\0\0\034ftypavif"), "AVIF" },
        { BYTES("MM\0*"), "TIFF" },
        { BYTES("BM6\0"), "BMP" },
        { BYTES("<?xml version=\"1.0\"?>\n<svg>"), "SVG" },
        { BYTES("\xef\xbb\xbf\n<!DOCTYPE html><svg>"), "HTML page" },
        { BYTES("RIFF\0\0\0\0WAVE"), "WAV" },
    };
    struct err err;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(try_decode(cases[i].file, &err), err, ERR_UNSUPPORTED, cases[i].name);
    assert_refused(try_decode((struct str){ 0 }, &err), err, ERR_INVALID_REQUEST, "empty");
    assert_refused(try_decode(str_of("hello"), &err), err, ERR_INVALID_REQUEST, "no known format");
}

TEST(a_file_cut_anywhere_is_refused)
{
    static const char *const names[] = { "restarts.jpg", "progressive.jpg", "turn6.png", "lossy.webp",
                                         "animated.webp" };
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_BUF struct buf file = media_file(names[i]);
        struct err err;
        for (size_t size = 12; size < file.size; size++)
            assert_refused(try_decode((struct str){ file.at, size }, &err), err, ERR_INVALID_REQUEST, "cut short");
    }
}

TEST(corrupt_pixels_are_refused)
{
    AUTO_BUF struct buf jpeg = media_file("turn1.jpg");
    AUTO_BUF struct buf png = media_file("turn6.png");
    struct err err;
    jpeg.size -= 20;
    memcpy(jpeg.at + jpeg.size - 2, (char[]){ '\xff', '\xd9' }, 2);
    assert_refused(try_decode(buf_str(&jpeg), &err), err, ERR_INVALID_REQUEST, "premature end");
    find(&png, BYTES("IDAT"))[40] ^= 1;
    assert_refused(try_decode(buf_str(&png), &err), err, ERR_INVALID_REQUEST, "cannot decode the PNG");
}

TEST(enormous_ones_are_refused_by_their_headers)
{
    AUTO_BUF struct buf jpeg = media_file("turn1.jpg");
    AUTO_BUF struct buf webp = media_file("animated.webp");
    struct str png =
        BYTES("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x80\x01\0\0\0\x01\x08\x02\0\0\0\xe7\x96\x66\x41\0\0\0\0IDAT");
    struct err err;
    memset(find(&jpeg, BYTES("\xff\xc0")) + 5, 0x30, 4);
    assert_refused(try_decode(buf_str(&jpeg), &err), err, ERR_INVALID_REQUEST, "12336x12336");
    memset(find(&webp, BYTES("VP8X")) + 12, 0xff, 3);
    assert_refused(try_decode(buf_str(&webp), &err), err, ERR_INVALID_REQUEST, "16777216x9");
    assert_refused(try_decode(png, &err), err, ERR_INVALID_REQUEST, "32769x1");
}

TEST(scans_are_bounded)
{
    AUTO_BUF struct buf file = media_file("progressive.jpg");
    struct err err;
    file.size -= 2;
    for (int i = 0; i < 100; i++)
        buf_add(&file, BYTES("\xff\xda\0\x08\x01\x01\0\x01\x3f\0\0"));
    buf_add(&file, BYTES("\xff\xd9"));
    assert_refused(try_decode(buf_str(&file), &err), err, ERR_INVALID_REQUEST, "over 100 scans");
}

static void decode_spoilt_files(void)
{
    AUTO(json_object) *cases = media_expected("pictures");
    uint64_t seed = 1;
    json_object_object_foreach (cases, name, wanted) {
        (void)wanted;
        AUTO_BUF struct buf file = media_file(name);
        for (int round = 0; round < 60; round++) {
            struct str spoilt = media_spoil(buf_str(&file), &seed);
            struct err err;
            if (try_decode(spoilt, &err) < 0 && err.code != ERR_INVALID_REQUEST && err.code != ERR_UNSUPPORTED)
                puts(err.msg);
            free((char *)spoilt.at);
        }
    }
}

TEST(spoilt_files_are_decoded_or_refused_in_silence)
{
    assert_silent(decode_spoilt_files);
}

TEST(exif_is_read_within_its_bounds)
{
    struct str whole = BYTES("II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x05\0\0\0");
    uint64_t seed = 1;
    for (size_t size = 0; size <= whole.size; size++)
        assert_int_equal(exif_orientation((struct str){ whole.at, size }).transpose, size == whole.size);
    int upright = 0;
    for (int round = 0; round < 2000; round++) {
        struct str spoilt = media_spoil(whole, &seed);
        upright += !exif_orientation(spoilt).transpose;
        free((char *)spoilt.at);
    }
    assert_in_range(upright, 1000, 1999);
}

static struct extent extent_of(struct json_object *pair)
{
    return (struct extent){ json_object_get_int(json_item(pair, 0)), json_object_get_int(json_item(pair, 1)) };
}

TEST(resizing_is_as_torch_has_it)
{
    AUTO(json_object) *cases = media_expected("resizes");
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *wanted = json_item(cases, i);
        struct extent from = extent_of(json_get(wanted, "from")), to = extent_of(json_get(wanted, "to"));
        AUTO_FREE uint8_t *rgb = xcalloc(from.width * from.height, 3);
        AUTO_FREE float *out = xcalloc(to.width * to.height, 3 * sizeof *out);
        for (int at = 0; at < from.width * from.height * 3; at++)
            rgb[at] = at * at % 251;
        image_resize(&(struct image){ from, rgb }, to, FILTER_BILINEAR, out);
        assert_close("bilinear", out, 1, json_get(wanted, "bilinear"), 1e-3);
        image_resize(&(struct image){ from, rgb }, to, FILTER_BICUBIC_ANTIALIASED, out);
        assert_close("bicubic", out, 1, json_get(wanted, "bicubic"), 1e-3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pictures_are_as_pillow_shows_them),
        cmocka_unit_test(other_formats_are_refused_by_name),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(corrupt_pixels_are_refused),
        cmocka_unit_test(enormous_ones_are_refused_by_their_headers),
        cmocka_unit_test(scans_are_bounded),
        cmocka_unit_test(spoilt_files_are_decoded_or_refused_in_silence),
        cmocka_unit_test(exif_is_read_within_its_bounds),
        cmocka_unit_test(resizing_is_as_torch_has_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
