/* The formats are those of the kernel's admin-guide/cgroup-v2.rst and cgroup-v1/memory.rst. */
#include "backend/host/cgroup.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct search {
    int version;          /* of the hierarchy that has the memory controller; 0 until known */
    char group[PATH_MAX]; /* the process's path in it */
    uint64_t ram, swap, both;
    uint64_t *target; /* of the file that is being read */
} search;

static void read_lines(const char *folder, const char *name, void (*take)(search *self, char *line),
                       search *self) {
    char *path = NULL;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return;
    FILE *file = fopen(path, "rce");
    free(path);
    if (file == NULL)
        return;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        take(self, line);
    }
    free(line);
    (void)fclose(file);
}

static bool lists_memory(char *names) {
    for (const char *name; (name = strsep(&names, ",")) != NULL;)
        if (strcmp(name, "memory") == 0)
            return true;
    return false;
}

/* "4:cpu,memory:/path" or "0::/path". With both mounted, version 1 has the controller. */
static void take_group(search *self, char *line) {
    (void)strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (line == NULL || self->version == 1 || strlen(line) >= sizeof self->group)
        return;
    const int version = controllers[0] == '\0' ? 2 : lists_memory(controllers) ? 1 : 0;
    if (version != 0) {
        self->version = version;
        memcpy(self->group, line, strlen(line) + 1);
    }
}

/* No limit is "max" in version 2, and a huge number in version 1. */
static void lower(uint64_t *bound, const char *text) {
    if (isdigit((unsigned char)text[0]))
        *bound = th_min(*bound, strtoull(text, NULL, 10));
}

static void take_limit(search *self, char *line) {
    lower(self->target, line);
}

static void read_limit(search *self, const char *folder, const char *name, uint64_t *bound) {
    self->target = bound;
    read_lines(folder, name, take_limit, self);
}

/* These two cover the ancestors that a container cannot see. Version 2 has nothing like them. */
static void take_statistic(search *self, char *line) {
    const char *name = strsep(&line, " ");
    if (line != NULL && strcmp(name, "hierarchical_memory_limit") == 0)
        lower(&self->ram, line);
    else if (line != NULL && strcmp(name, "hierarchical_memsw_limit") == 0)
        lower(&self->both, line);
}

/* A group is bound by each of its ancestors too, up to the first `top` characters of its folder. */
static void read_groups(search *self, char *folder, size_t top) {
    if (self->version == 1)
        read_lines(folder, "memory.stat", take_statistic, self);
    for (char *end = folder + strlen(folder); end != NULL; end = strrchr(folder + top, '/')) {
        *end = '\0';
        if (self->version == 1) {
            read_limit(self, folder, "memory.limit_in_bytes", &self->ram);
            read_limit(self, folder, "memory.memsw.limit_in_bytes", &self->both);
        } else {
            read_limit(self, folder, "memory.max", &self->ram);
            read_limit(self, folder, "memory.swap.max", &self->swap);
        }
    }
}

/* mountinfo writes a space as \040, and so on. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from != '\0'; to++) {
        const bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to =
            (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return text;
}

/* The rest of a group's path after a mount's root, or NULL if the mount does not show the group.
 * Both start with "/.." where they lie outside the process's cgroup namespace. */
static const char *path_below(const char *root, const char *group) {
    const size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, length) != 0)
        return NULL;
    const char *rest = group + length;
    const bool leads_up = strncmp(rest, "/..", 3) == 0 && (rest[3] == '/' || rest[3] == '\0');
    return (rest[0] == '/' || rest[0] == '\0') && !leads_up ? rest : NULL;
}

/* "40 36 0:36 ROOT POINT rw shared:9 - TYPE SOURCE OPTIONS" */
static void take_mount(search *self, char *line) {
    enum { ROOT = 3, POINT, FIELDS };
    char *kind = strstr(line, " - ");
    char *fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = strsep(&line, " ");
    if (kind == NULL || line == NULL || line > kind)
        return;
    kind += strlen(" - ");
    const char *type = strsep(&kind, " ");
    (void)strsep(&kind, " ");
    if (self->version == 1 ? strcmp(type, "cgroup") != 0 || !lists_memory(kind)
                           : strcmp(type, "cgroup2") != 0)
        return;
    const char *rest = path_below(unescape(fields[ROOT]), self->group);
    const char *point = unescape(fields[POINT]);
    char *folder = NULL;
    if (rest != NULL && asprintf(&folder, "%s%s", point, rest) >= 0) {
        read_groups(self, folder, strlen(point));
        free(folder);
    }
}

uint64_t th_cgroup_capacity(const char *process, th_memory_size machine) {
    search self = {.ram = machine.ram, .swap = machine.swap, .both = UINT64_MAX};
    read_lines(process, "cgroup", take_group, &self);
    if (self.version != 0)
        read_lines(process, "mountinfo", take_mount, &self);
    return th_min(self.ram + self.swap, self.both);
}
