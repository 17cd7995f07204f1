#include "store/digest.h"

#include "base/file.h"
#include "proto/util/mem.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>

enum { READ_BYTES = 128 << 10, STEP_BYTES = 8 << 20 };

bool digest_parse(struct str text, struct digest *ret)
{
    struct digest digest = { 0 };
    if (text.size != DIGEST_GIT && text.size != DIGEST_SHA256)
        return false;
    memcpy(digest.hex, text.at, text.size);
    if (strspn(digest.hex, "0123456789abcdef") != text.size)
        return false;
    *ret = digest;
    return true;
}

bool digest_parse_oci(struct str text, struct digest *ret)
{
    size_t prefix = strlen("sha256:");
    return text.size == prefix + DIGEST_SHA256 && memcmp(text.at, "sha256:", prefix) == 0 &&
           digest_parse((struct str){ text.at + prefix, DIGEST_SHA256 }, ret);
}

struct digest digest_sha256(struct str bytes)
{
    AUTO(hasher) *hasher = hasher_new(DIGEST_SHA256, bytes.size);
    hasher_add(hasher, bytes);
    return hasher_end(hasher);
}

struct hasher *hasher_new(size_t digits, uint64_t size)
{
    struct hasher *hasher = xcalloc(1, sizeof *hasher);
    hasher->context = EVP_MD_CTX_new();
    if (!hasher->context || !EVP_DigestInit(hasher->context, digits == DIGEST_GIT ? EVP_sha1() : EVP_sha256()))
        abort();
    if (digits == DIGEST_GIT) {
        AUTO_FREE char *header = xformat("blob %" PRIu64, size);
        EVP_DigestUpdate(hasher->context, header, strlen(header) + 1);
    }
    return hasher;
}

void hasher_free(struct hasher *hasher)
{
    if (hasher)
        EVP_MD_CTX_free(hasher->context);
    free(hasher);
}

void hasher_add(struct hasher *hasher, struct str bytes)
{
    EVP_DigestUpdate(hasher->context, bytes.at, bytes.size);
    hasher->done += bytes.size;
}

int hasher_step(struct hasher *hasher, int fd, uint64_t end, struct err *err)
{
    char bytes[READ_BYTES];
    for (end = MIN(end, hasher->done + STEP_BYTES); hasher->done < end;) {
        size_t size = MIN(sizeof bytes, end - hasher->done);
        if (file_read_at(fd, bytes, size, hasher->done, err) < 0)
            return -1;
        hasher_add(hasher, (struct str){ bytes, size });
    }
    return 0;
}

struct digest hasher_end(struct hasher *hasher)
{
    struct digest digest = { 0 };
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    EVP_DigestFinal(hasher->context, bytes, &count);
    for (size_t i = 0; i < count; i++)
        snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}
