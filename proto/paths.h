/* paths.h: where the daemon listens and keeps its data when no flag says. The caller frees each result. */
#pragma once

#include <stdbool.h>

/* MOE_SOCKET, else moed.conf's, else $XDG_RUNTIME_DIR/moe/moed.sock, else moed.sock in the home. */
char *paths_socket(const char *home);

/* A symbolic link to the socket of the daemon that uses this home, for clients whose default is another. */
char *paths_socket_link(const char *home);

/* MOE_HOME, else moed.conf's, else $XDG_DATA_HOME/moe, else ~/.local/share/moe. */
char *paths_home(void);

/* `leaf` inside the user's own home. */
char *paths_in_home(const char *leaf);

/* `leaf` inside the folder that an XDG variable names, or inside ~/`fallback` if it is unset. */
char *paths_xdg(const char *variable, const char *fallback, const char *leaf);

/* An environment variable, borrowed; or NULL if it is unset or empty. */
const char *getenv_nonempty(const char *variable);

/* Whether a name ends in .gguf, in any letter case. */
bool path_is_gguf(const char *name);

/* Whether a regular file starts as a GGUF does. Docker and Ollama name their files by a hash. */
bool path_has_gguf_magic(const char *path);
