/* file.h: blocking file helpers. Their messages give the cause alone: the caller knows what to call the file. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <sys/stat.h>

/* Returns a descriptor to read. Refuses what is not a regular file, since a pipe or a device could block for ever. */
MUST_USE int file_open(const char *path, uint64_t *ret_size, struct err *err);

/* Reads exactly `size` bytes. A file that ends sooner is a bad_checkpoint. */
MUST_USE int file_read_at(int fd, void *into, size_t size, uint64_t offset, struct err *err);

MUST_USE int file_write_at(int fd, struct str bytes, uint64_t offset, struct err *err);

/* The free space of the file system that holds `path`, or UINT64_MAX if it reports none. */
uint64_t file_free_bytes(const char *path);

/* Reads a whole file into an empty buf. One over `limit` bytes is a bad_checkpoint. */
MUST_USE int file_read(const char *path, size_t limit, struct buf *ret, struct err *err);

/* Refuses the text that Git leaves in place of a large file that it has not fetched. */
MUST_USE int file_refuse_lfs_pointer(struct str start, struct err *err);

/* As `mkdir -p`, for the owner alone. The message names the folder. */
MUST_USE int file_make_folders(const char *path, struct err *err);

/* Whether a name from outside stays inside its folder: relative, with no empty, "." or ".." segment. */
bool file_name_is_safe(const char *name);

/* The modification time in nanoseconds, or 0 if it is unknown. */
uint64_t file_written_at(int fd);

/* A number that changes when the file is written to or replaced. */
uint64_t file_stamp(const struct stat *status);

/* Timestamps move in steps, so a second write within one step leaves no trace. If the file has only just changed, this
 * sleeps until that step is over: what is read from then on is covered by its status. */
void file_await_new_timestamp(const struct stat *status);
