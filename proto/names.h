/* names.h: the version, the error codes and the other words that both ends of the socket know. */
#pragma once

#define MOE_VERSION "0.4.0"
#define MOE_PROTOCOL 1

#define MOE_ERRORS(X)                       \
    X(INVALID_REQUEST, "invalid_request")   \
    X(UNKNOWN_METHOD, "unknown_method")     \
    X(NOT_FOUND, "not_found")               \
    X(UNSUPPORTED, "unsupported")           \
    X(BAD_CHECKPOINT, "bad_checkpoint")     \
    X(CONTEXT_OVERFLOW, "context_overflow") \
    X(OUT_OF_MEMORY, "out_of_memory")       \
    X(NO_SPACE, "no_space")                 \
    X(UNAUTHORIZED, "unauthorized")         \
    X(BUSY, "busy")                         \
    X(CANCELLED, "cancelled")               \
    X(INTERRUPTED, "interrupted")           \
    X(NETWORK, "network")                   \
    X(IO, "io")                             \
    X(INTERNAL, "internal")

enum err_code {
    ERR_NONE,
#define X(symbol, name) ERR_##symbol,
    MOE_ERRORS(X)
#undef X
};

/* How matrices of floats are rounded as they are loaded: all of them, or the trunk, which is all but the experts. */
enum quantize { QUANTIZE_NONE, QUANTIZE_Q8, QUANTIZE_Q4, QUANTIZE_Q8_TRUNK, QUANTIZE_Q4_TRUNK, QUANTIZE_COUNT };

#define QUANTIZE_CHOICES "q8|q4|q8-trunk|q4-trunk|none"

static inline const char *quantize_name(enum quantize mode)
{
    static const char *const names[QUANTIZE_COUNT] = { "none", "q8", "q4", "q8-trunk", "q4-trunk" };
    return names[mode];
}

enum medium { MEDIUM_IMAGE, MEDIUM_VIDEO, MEDIUM_SOUND, MEDIUM_COUNT };

/* As a model's capability. */
static inline const char *medium_name(enum medium medium)
{
    static const char *const names[MEDIUM_COUNT] = { "image", "video", "audio" };
    return names[medium];
}

/* The type of a content part, and the key of its value. */
static inline const char *medium_part(enum medium medium)
{
    static const char *const names[MEDIUM_COUNT] = { "image_url", "video_url", "input_audio" };
    return names[medium];
}

/* As it is spelt on the wire. */
static inline const char *err_code_name(enum err_code code)
{
#define X(symbol, name) name,
    static const char *const names[] = { "", MOE_ERRORS(X) };
#undef X
    return names[code];
}
