// Preloaded into the command line, to strike an export at an exact point. Each variable of the
// environment that it reads is a number, and a point is counted from 1.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long setting(const char* name) { return getenv(name) ? atol(getenv(name)) : 0; }

static int is_draft(const char* path) { return strstr(path, "/.tensorcas-") != NULL; }

static int is_draft_file(int fd) {
  char link[32];
  char path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, path, sizeof path - 1) > 0 && is_draft(path) && strstr(path, "/new");
}

int close(int fd) {
  const int fails = setting("FAIL_CLOSE") && is_draft_file(fd);
  const int result = (int)syscall(SYS_close, fd);
  if (fails) errno = EDQUOT;
  return fails ? -1 : result;
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  static int count;
  if (setting("SIGNAL_AT_WRITE") && is_draft_file(fd) && ++count == 1)
    raise((int)setting("SIGNAL_AT_WRITE"));
  return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  static int count;
  if (flags != 0 && setting("PLAIN_RENAMES_ONLY")) return errno = EINVAL, -1;
  if (is_draft(from) || is_draft(to)) {
    if (++count == setting("KILL_AT_RENAME")) raise(SIGKILL);
    if (count == setting("FAIL_RENAME")) return errno = EIO, -1;
  }
  return (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int rename(const char* from, const char* to) {
  enum { kCurrentFolder = -100 };
  return renameat2(kCurrentFolder, from, kCurrentFolder, to, 0);
}
