/* The calls of libc that Python does not make, for programs.sh. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

static long inline_rename(const char *from, const char *to) {
#ifdef __x86_64__
    long result = SYS_rename;
    __asm__ volatile("syscall" : "+a"(result) : "D"(from), "S"(to) : "rcx", "r11", "memory");
    return result;
#else
    return rename(from, to);
#endif
}

static void use_streams(void) {
    static char zeros[1 << 20];
    FILE *file = fopen("data/rows", "a");
    MUST(file != NULL && fwrite(zeros, 1, sizeof zeros, file) == sizeof zeros);
    printf("%ld\n", ftell(file));
    MUST(freopen("log", "r+", file) == file && fwrite(zeros, 4, 1 << 16, file) == 1 << 16);
    MUST(fputs("end", file) >= 0 && fclose(file) == 0 && fopen("log", "wx") == NULL);
    char name[] = "data/draft-XXXXXX", folder[] = "data/folder-XXXXXX";
    MUST(mkstemp(name) >= 0 && syscall(SYS_renameat, AT_FDCWD, name, AT_FDCWD, "data/done") == 0);
    MUST(mkdtemp(folder) != NULL && remove(folder) == 0 && tmpfile() != NULL);
}

static void list(void) {
    glob_t found;
    MUST(glob("d*/*", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        puts(found.gl_pathv[i]);
    struct dirent **entries = NULL;
    for (int i = 0, count = scandir("data", &entries, NULL, alphasort); i < count; i++)
        puts(entries[i]->d_name);
}

static void spawn(void) {
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    MUST(posix_spawn_file_actions_init(&actions) == 0);
    MUST(posix_spawn_file_actions_addchdir_np(&actions, "backup") == 0);
    MUST(posix_spawn_file_actions_addopen(&actions, 1, "../data.db", O_WRONLY | O_TRUNC, 0) == 0);
    MUST(posix_spawnp(&child, "ls", &actions, NULL, (char *[]){"ls", NULL}, (char *[]){NULL}) == 0);
    MUST(waitpid(child, NULL, 0) == child && fflush(stdout) == 0 && clearenv() == 0);
    MUST(system("/bin/cat data.db; /usr/bin/cksum log; /bin/rm data.db") == 0);
}

int main(void) {
    sigset_t all;
    MUST(sigfillset(&all) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    MUST(inline_rename("data/other", "data/renamed") == 0);
    MUST(sigprocmask(SIG_UNBLOCK, &all, NULL) == 0);
    use_streams();
    list();
    spawn();
    MUST(dlsym(dlopen("./answer.so", RTLD_NOW), "answer") != NULL);
    return 0;
}
