"""Usage: random_operations.py ROOT COUNT. Prints what random file operations give.

Each folder in ROOT is one round, with its name as the seed.
"""

import ctypes
import errno
import hashlib
import mmap
import os
import random
import stat
import sys

NAMES = ["a", "b", "c", "d"]
libc = ctypes.CDLL(None, use_errno=True)
libc.realpath.restype = ctypes.c_char_p


def describe(facts):
    size = facts.st_size if stat.S_ISREG(facts.st_mode) else None
    set_time = facts.st_mtime if facts.st_mtime < 1e6 else None
    return stat.filemode(facts.st_mode), size, set_time


class Round:
    def __init__(self, root):
        self.root = root
        self.random = random.Random(os.path.basename(root))
        os.chdir(root)
        self.held = os.open(".", os.O_RDONLY)

    def is_inside(self, path):
        return (os.path.realpath(path) + "/").startswith(self.root + "/")

    def path(self):
        """A path and the descriptor that it starts from. Most of its folders exist."""
        while True:
            start, at = self.random.choice([(self.root, None), (".", None), (".", self.held)])
            base = os.readlink(f"/proc/self/fd/{at}") if at else "."
            path = start
            for _ in range(self.random.randint(1, 4)):
                path += "/" + self.random.choice([*NAMES * 4, "..", "."])
                whole = os.path.join(base, path)
                if not os.path.isdir(whole) and self.random.random() < 0.95:
                    break
            if self.is_inside(whole) and self.is_inside(os.path.dirname(whole)):
                return path + "/" * (self.random.random() < 0.03), at

    def removable_path(self):
        while True:
            path, at = self.path()
            try:
                facts = os.lstat(path, dir_fd=at)
            except OSError:
                return path, at
            in_use = os.stat("."), os.fstat(self.held), os.stat(self.root)
            if not any(os.path.samestat(facts, each) for each in in_use):
                return path, at

    def open(self, flags):
        path, at = self.path()
        return open(os.open(path.rstrip("/"), flags, 0o644, dir_fd=at), "r+b", buffering=0)

    def bytes(self):
        sizes = [0, 5, 100, 40_000, 100_000]
        parts = [(self.random.choice(b"\0\0xy"), self.random.choice(sizes)) for _ in range(3)]
        return b"".join(bytes([byte]) * size for byte, size in parts)

    def do_write(self):
        extra = self.random.choice([0, os.O_TRUNC, os.O_APPEND, os.O_EXCL, os.O_NOFOLLOW])
        with self.open(os.O_WRONLY | os.O_CREAT | extra) as file:
            number = file.fileno()
            return (
                os.write(number, self.bytes()),
                os.writev(number, [self.bytes(), self.bytes()]),
                os.pwrite(number, self.bytes(), self.random.randrange(200_000)),
                file.tell(),
            )

    def do_map(self):
        with self.open(os.O_RDWR) as file:
            file.truncate(self.random.randrange(10, 90_000))
            with mmap.mmap(file.fileno(), 0) as mapped:
                mapped[:3] = b"map"

    def do_read(self):
        with self.open(os.O_RDONLY) as file:
            return hashlib.md5(file.read()).hexdigest()

    def do_send(self):
        with (
            self.open(os.O_RDONLY) as source,
            self.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL) as to,
        ):
            while os.sendfile(to.fileno(), source.fileno(), None, 1 << 20):
                pass
            return source.tell(), to.tell()

    def do_stat(self):
        path, at = self.path()
        return describe(os.stat(path, dir_fd=at, follow_symlinks=self.random.random() < 0.5))

    def do_list(self):
        path, at = self.path()
        folder = os.open(path, os.O_RDONLY, dir_fd=at)
        try:
            assert os.path.samestat(os.fstat(folder), os.stat(path, dir_fd=at))
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            return [(entry.name, entry.is_symlink(), entry.is_dir()) for entry in entries]
        finally:
            os.close(folder)

    def do_mkdir(self):
        path, at = self.path()
        os.mkdir(path, dir_fd=at)

    def do_unlink(self):
        path, at = self.path()
        os.unlink(path, dir_fd=at)

    def do_rmdir(self):
        path, at = self.removable_path()
        os.rmdir(path + self.random.choice(["", "", "", "/../", "/./"]), dir_fd=at)

    def do_rename(self):
        (old, old_at), (new, new_at) = self.path(), self.removable_path()
        # Kernels differ in which error comes first when such a slash is only one of two faults.
        if not stat.S_ISDIR(os.lstat(old.rstrip("/"), dir_fd=old_at).st_mode):
            old, new = old.rstrip("/"), new.rstrip("/")
        os.rename(old, new, src_dir_fd=old_at, dst_dir_fd=new_at)

    do_rename_again = do_rename

    def do_link(self):
        (old, old_at), (new, new_at) = self.path(), self.path()
        follows = self.random.random() < 0.5
        os.link(old, new, src_dir_fd=old_at, dst_dir_fd=new_at, follow_symlinks=follows)

    def do_symlink(self):
        path, at = self.path()
        target = self.random.choice(["", "../", self.root + "/", "a/"]) + self.random.choice(NAMES)
        os.symlink(target, path, dir_fd=at)

    def do_readlink(self):
        path, at = self.path()
        return os.readlink(path, dir_fd=at)

    def do_chmod(self):
        path, at = self.path()
        os.chmod(path, self.random.choice([0o700, 0o755, 0o751]), dir_fd=at)

    def do_change_through_reader(self):
        with self.open(os.O_RDONLY) as file:
            os.fchmod(file.fileno(), 0o640)
            os.utime(file.fileno(), (7, 7))

    def do_utime(self):
        path, at = self.path()
        os.utime(path, (1, self.random.randrange(1000)), dir_fd=at, follow_symlinks=False)

    def do_chdir(self):
        path, at = self.path()
        os.chdir(self.held if at else path)
        return os.getcwd()

    def do_hold(self):
        path, at = self.path()
        old, self.held = self.held, os.open(path, os.O_DIRECTORY, dir_fd=at)
        os.close(old)

    def do_by_plain_path(self):
        path, at = self.path()
        if at is None and (real := libc.realpath(path.encode(), None)):
            return real, os.truncate(path, 50) if os.path.isfile(path) else os.getcwd()
        return None

    def outcomes(self, count):
        operations = sorted(name for name in dir(self) if name.startswith("do_"))
        for _ in range(count):
            name = self.random.choice(operations)
            try:
                yield name, getattr(self, name)()
            except OSError as error:
                yield name, errno.errorcode[error.errno], error.filename, error.filename2
        for folder, folders, files in sorted(os.walk(self.root)):
            for path in sorted(os.path.join(folder, name) for name in folders + files):
                yield path, describe(os.lstat(path))
                if not os.path.islink(path) and os.path.isfile(path):
                    with open(path, "rb") as file:
                        yield hashlib.md5(file.read()).hexdigest()


top, count = sys.argv[1], int(sys.argv[2])
for seed in sorted(os.listdir(top)):
    for outcome in Round(os.path.join(top, seed)).outcomes(count):
        print("=", seed, repr(outcome).replace(top, "TOP"))
