#include "client/docker_login.h"

#include "client/term/console.h"
#include "proto/paths.h"
#include "proto/registry_host.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { MAX_ANSWER = 1 << 20 };

/* `docker login` keeps Docker Hub's login under this address. */
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"

bool docker_login_is_registry_name(const char *name)
{
    return starts_with_nocase(name, "oci://") || starts_with_nocase(name, "ollama://") ||
           starts_with_nocase(name, DOCKER_MODELS);
}

/* The host that a pull would ask, to be freed, or NULL if that takes no Docker login. A mirror has its own login. */
static char *host_of(const char *name)
{
    if (!starts_with_nocase(name, "oci://") && !starts_with_nocase(name, DOCKER_MODELS))
        return NULL;
    AUTO_FREE char *host = registry_host(starts_with_nocase(name, DOCKER_MODELS) ? DOCKER_HUB : name);
    const char *mirror = getenv_nonempty("MOE_DOCKER_ENDPOINT");
    return mirror && text_equal(host, DOCKER_HUB) ? registry_host(mirror) : TAKE(host);
}

static struct json_object *read_config(void)
{
    const char *folder = getenv_nonempty("DOCKER_CONFIG"), *home = getenv_nonempty("HOME");
    if (!folder && !home)
        return NULL;
    AUTO_FREE char *path = folder ? xformat("%s/config.json", folder) : xformat("%s/.docker/config.json", home);
    if (access(path, F_OK) < 0)
        return NULL;
    struct json_object *config = json_object_from_file(path);
    if (!json_is_object(config))
        console_note("%s cannot be read as Docker's configuration. Going on without a login", path);
    return config;
}

/* The member of a map whose key is an address of the host. */
static struct json_object *entry_for(struct json_object *map, const char *host)
{
    if (!json_is_object(map))
        return NULL;
    if (json_get(map, host))
        return json_get(map, host);
    json_object_object_foreach (map, address, entry) {
        AUTO_FREE char *other = registry_host(address);
        if (text_equal(other, host))
            return entry;
    }
    return NULL;
}

/* Runs `program get`, which reads a server's address. Returns an errno. The helper keeps the terminal, on which it may
 * ask for a passphrase. */
static int run_helper(char *program, const char *address, struct buf *answer, bool *ret_succeeded)
{
    AUTO_CLOSE int input = memfd_create("address", MFD_CLOEXEC);
    int ends[2];
    if (input < 0 || pwrite(input, address, strlen(address), 0) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return errno;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    pid_t pid;
    int error = posix_spawnp(&pid, program, &files, NULL, (char *[]){ program, "get", NULL }, environ);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);

    char piece[4096];
    for (ssize_t size;
         answer->size < MAX_ANSWER && (size = TEMP_FAILURE_RETRY(read(ends[0], piece, sizeof piece))) > 0;)
        buf_add(answer, (struct str){ piece, (size_t)size });
    close(ends[0]);
    int ending = -1;
    if (!error)
        (void)TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0));
    *ret_succeeded = ending == 0;
    return error;
}

static struct json_object *ask_helper(const char *helper, const char *host)
{
    AUTO_FREE char *program = xformat("docker-credential-%s", helper);
    AUTO_BUF struct buf output = { 0 };
    bool succeeded = false;
    const char *address = text_equal(host, DOCKER_HUB) ? DOCKER_HUB_KEY : host;
    int error = strchr(helper, '/') ? EINVAL : run_helper(program, address, &output, &succeeded);
    AUTO(json_object) *answer = succeeded ? json_tokener_parse(buf_str(&output).at) : NULL;
    const char *user = json_text(answer, "Username", ""), *secret = json_text(answer, "Secret", NULL);
    if (!secret &&
        !strstr(buf_str(&output).at, "credentials not found")) /* its output is not shown: it may be secret */
        console_note("%s gave no login for %s (%s). Going on without it", program, host,
                     error ? strerror(error) : "it failed");
    if (!secret || !*secret)
        return NULL;
    if (text_equal(user, "<token>"))
        return json_set_text(NULL, "identitytoken", secret);
    return json_set_text(json_set_text(NULL, "username", user), "password", secret);
}

static struct json_object *stored_login(const struct json_object *entry)
{
    static const char *const KEYS[] = { "auth", "username", "password", "identitytoken" };
    struct json_object *login = NULL;
    for (size_t i = 0; i < COUNT(KEYS); i++)
        if (*json_text(entry, KEYS[i], ""))
            login = json_set_text(login, KEYS[i], json_text(entry, KEYS[i], ""));
    return login;
}

struct json_object *docker_login_find(const char *name)
{
    AUTO_FREE char *host = host_of(name);
    AUTO(json_object) *config = host ? read_config() : NULL;
    if (!config)
        return NULL;
    struct json_object *own_helper = entry_for(json_get(config, "credHelpers"), host);
    const char *helper = json_str(own_helper ?: json_get(config, "credsStore")).at;
    struct json_object *login = *helper ? ask_helper(helper, host) : NULL;
    login = login ?: stored_login(entry_for(json_get(config, "auths"), host));
    return login ? json_set_text(login, "serveraddress", host) : NULL;
}
