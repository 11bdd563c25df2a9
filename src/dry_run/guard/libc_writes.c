/* Writes through a descriptor. Long runs of zeros become holes, and the first write to a huge real
 * file, which the kernel refuses, makes its copy. */
#include "dry_run/guard/copies.h"
#include "dry_run/guard/view.h"
#include "dry_run/order.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { BLOCK = 32 << 10, PIECE = 16 << 20, PUNCH = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE };

#define RETURN_CAUGHT_UP(file, call)                                                               \
    const long first = (call);                                                                     \
    return first < 0 && errno == EBADF && th_catch_up(file) ? (call) : first

static bool is_zero_block(const char *bytes, size_t size) {
    return size >= BLOCK && bytes[0] == 0 && memcmp(bytes, bytes + 1, BLOCK - 1) == 0;
}

/* How far the bytes go on as they start: as blocks of zeros, or as others. */
static size_t run_length(const char *bytes, size_t size, bool are_zeros) {
    size_t length = BLOCK;
    while (length < size && is_zero_block(bytes + length, size - length) == are_zeros)
        length += BLOCK;
    return length < size ? length : size;
}

/* Whether it is a file in which a write goes where the position is. */
static bool takes_holes(int file, struct stat *facts) {
    if (th_real_fstat(file, facts) < 0 || !S_ISREG(facts->st_mode))
        return false;
    const long flags = TH_KERNEL(SYS_fcntl, file, F_GETFL);
    return flags & O_ACCMODE && !(flags & (O_APPEND | O_DIRECT));
}

static long write_with_holes(int file, const char *bytes, size_t size, off_t start, off_t end) {
    size_t done = 0;
    while (done < size) {
        const off_t at = start + (off_t)done;
        /* The last byte is always written, since it sets the file's size. */
        const bool are_zeros = is_zero_block(bytes + done, size - done);
        long count = (long)run_length(bytes + done, size - done, are_zeros);
        if (are_zeros && (at >= end || TH_KERNEL(SYS_fallocate, file, PUNCH, at, count) == 0))
            count = done + (size_t)count < size ||
                            TH_KERNEL(SYS_pwrite64, file, "", 1, at + count - 1) == 1
                        ? count
                        : -ENOSPC;
        else
            count = TH_KERNEL(SYS_pwrite64, file, bytes + done, count, at);
        if (count <= 0)
            return done > 0 ? (long)done : count;
        done += (size_t)count;
    }
    return (long)done;
}

/* The position moves first and in one step, since others may share it. */
static long write_here_with_holes(int file, const char *bytes, size_t size, off_t end) {
    const off_t after = TH_KERNEL(SYS_lseek, file, size, SEEK_CUR);
    if (after < (off_t)size)
        return TH_KERNEL(SYS_write, file, bytes, size);
    const long count = write_with_holes(file, bytes, size, after - (off_t)size, end);
    if (count < (long)size)
        (void)TH_KERNEL(SYS_lseek, file, (count < 0 ? 0 : count) - (long)size, SEEK_CUR);
    return count;
}

TH_REPLACE(ssize_t, write, int file, const void *bytes, size_t size) {
    TH_NEXT(write);
    struct stat facts;
    if (size >= BLOCK && takes_holes(file, &facts))
        return th_libc(write_here_with_holes(file, bytes, size, facts.st_size));
    RETURN_CAUGHT_UP(file, next(file, bytes, size));
}

/* Signal handlers write, and may not call dlsym. */
__attribute__((constructor)) static void find_write(void) {
    const int callers_errno = errno;
    (void)th_libc_write(-1, "", 0);
    errno = callers_errno;
}

TH_REPLACE(ssize_t, pwrite, int file, const void *bytes, size_t size, off_t start) {
    struct stat facts;
    if (size >= BLOCK && start >= 0 && takes_holes(file, &facts))
        return th_libc(write_with_holes(file, bytes, size, start, facts.st_size));
    RETURN_CAUGHT_UP(file, th_libc(TH_KERNEL(SYS_pwrite64, file, bytes, size, start)));
}
TH_ALSO(pwrite, pwrite64);

/* C++ streams write their buffer and a large array in one call. */
TH_REPLACE(ssize_t, writev, int file, const struct iovec *parts, int count) {
    TH_NEXT(writev);
    if (count > 0 && parts[count - 1].iov_len >= BLOCK && takes_holes(file, &(struct stat){0})) {
        ssize_t done = 0;
        for (int i = 0; i < count; i++) {
            const ssize_t written = th_libc_write(file, parts[i].iov_base, parts[i].iov_len);
            if (written < (ssize_t)parts[i].iov_len)
                return written < 0 && done > 0 ? done : done + written;
            done += written;
        }
        return done;
    }
    RETURN_CAUGHT_UP(file, next(file, parts, count));
}

TH_REPLACE(ssize_t, pwritev, int file, const struct iovec *parts, int count, off_t start) {
    TH_NEXT(pwritev);
    RETURN_CAUGHT_UP(file, next(file, parts, count, start));
}
TH_ALSO(pwritev, pwritev64);

TH_REPLACE(ssize_t, pwritev2, int file, const void *parts, int count, off_t start, int flags) {
    TH_NEXT(pwritev2);
    RETURN_CAUGHT_UP(file, next(file, parts, count, start, flags));
}
TH_ALSO(pwritev2, pwritev64v2);

/* The stream keeps its own position, so it writes the zeros itself, and they are then punched. */
TH_REPLACE(size_t, fwrite, const void *items, size_t item_size, size_t count, FILE *stream) {
    TH_NEXT(fwrite);
    const size_t size = item_size * count;
    const int callers_errno = errno, file = size >= BLOCK ? fileno(stream) : -1;
    errno = callers_errno;
    if (file < 0 || !takes_holes(file, &(struct stat){0}))
        return next(items, item_size, count, stream);
    size_t done = 0;
    flockfile(stream);
    for (size_t length = 0, written = 0; done < size && written == length; done += written) {
        const char *bytes = (const char *)items + done;
        const size_t most = size - done < PIECE ? size - done : PIECE;
        const bool are_zeros = is_zero_block(bytes, most);
        length = run_length(bytes, most, are_zeros);
        written = next(bytes, 1, length, stream);
        if (are_zeros && written == length && fflush(stream) == 0)
            (void)TH_KERNEL(SYS_fallocate, file, PUNCH, ftello(stream) - (off_t)length, length);
    }
    funlockfile(stream);
    return done / item_size;
}

/* Copies of a checkpoint keep its holes. Skips a hole and returns its length, or cuts `*size` short
 * of the next one and returns 0. */
static long skip_hole(int from, off_t *from_at, int to, off_t *to_at, size_t *size) {
    struct stat source, target;
    (void)th_catch_up(to);
    if (*size < BLOCK || !takes_holes(to, &target) || th_real_fstat(from, &source) < 0 ||
        !S_ISREG(source.st_mode))
        return 0;
    const off_t position = TH_KERNEL(SYS_lseek, from, 0, SEEK_CUR);
    const off_t start = from_at != NULL ? *from_at : position;
    const off_t end = to_at != NULL ? *to_at : TH_KERNEL(SYS_lseek, to, 0, SEEK_CUR);
    if (position < 0 || start >= source.st_size || end < target.st_size)
        return 0;
    const off_t hole = TH_KERNEL(SYS_lseek, from, start, SEEK_HOLE);
    const off_t data = TH_KERNEL(SYS_lseek, from, start, SEEK_DATA);
    (void)TH_KERNEL(SYS_lseek, from, position, SEEK_SET);
    if (hole > start && (size_t)(hole - start) < *size)
        *size = (size_t)(hole - start);
    off_t length = (data == -ENXIO ? source.st_size : data) - start;
    if (hole != start || length <= 0)
        return 0;
    length = (size_t)length < *size ? length : (off_t)*size;
    TH_PASS_ON(TH_KERNEL(SYS_ftruncate, to, end + length));
    (void)(from_at != NULL ? *from_at += length : TH_KERNEL(SYS_lseek, from, length, SEEK_CUR));
    (void)(to_at != NULL ? *to_at += length : TH_KERNEL(SYS_lseek, to, length, SEEK_CUR));
    return length;
}

TH_REPLACE(ssize_t, sendfile, int to, int from, off_t *from_at, size_t size) {
    const long skipped = skip_hole(from, from_at, to, NULL, &size);
    return th_libc(skipped != 0 ? skipped : TH_KERNEL(SYS_sendfile, to, from, from_at, size));
}
TH_ALSO(sendfile, sendfile64);

TH_REPLACE(ssize_t, copy_file_range, int from, off_t *from_at, int to, off_t *to_at, size_t size,
           unsigned flags) {
    TH_NEXT(copy_file_range);
    const long skipped = skip_hole(from, from_at, to, to_at, &size);
    if (skipped != 0)
        return th_libc(skipped);
    const ssize_t copied = next(from, from_at, to, to_at, size, flags);
    /* The two may be on one file system as the program sees them. */
    if (copied < 0 && errno == EXDEV && to_at == NULL)
        return th_libc(TH_KERNEL(SYS_sendfile, to, from, from_at, size));
    return copied;
}

TH_REPLACE(long, ftruncate, int file, off_t length) {
    th_place place;
    char path[TH_DESCRIPTOR_PATH_SIZE];
    if (th_is_put_off(file)) {
        if (th_libc(th_truncate(th_descriptor_path(path, file), length)) < 0)
            return -1;
        (void)th_catch_up(file);
    } else if (length >= 0 && th_find(&place, file, "", AT_EMPTY_PATH) == 0) {
        /* A real file is writable only as the program's output, and keeps what it held. */
        if (th_libc(place.kind == TH_REAL ? -EINVAL : th_fill(&place, length)) < 0)
            return -1;
    }
    return th_libc(TH_KERNEL(SYS_ftruncate, file, length));
}
TH_ALSO(ftruncate, ftruncate64);

/* Room for a checkpoint is not taken ahead. */
TH_REPLACE(long, fallocate, int file, int mode, off_t start, off_t length) {
    struct stat facts;
    (void)th_catch_up(file);
    if (mode & ~FALLOC_FL_KEEP_SIZE || start < 0 || length < PIECE || !takes_holes(file, &facts))
        return th_libc(TH_KERNEL(SYS_fallocate, file, mode, start, length));
    const bool grows = mode == 0 && start + length > facts.st_size;
    return grows ? th_libc(TH_KERNEL(SYS_ftruncate, file, start + length)) : 0;
}
TH_ALSO(fallocate, fallocate64);

TH_REPLACE(int, posix_fallocate, int file, off_t start, off_t length) {
    TH_NEXT(posix_fallocate);
    (void)th_catch_up(file);
    if (length < PIECE)
        return next(file, start, length);
    return th_libc_fallocate(file, 0, start, length) < 0 ? errno : 0;
}
TH_ALSO(posix_fallocate, posix_fallocate64);

TH_REPLACE(long, fcntl, int file, int command, long argument) {
    TH_NEXT(fcntl);
    if (command == F_GETFL || command == F_SETFL) {
        const long flags = TH_KERNEL(SYS_fcntl, file, F_GETFL);
        if (command == F_GETFL && (flags & TH_PUT_OFF) == TH_PUT_OFF && th_is_put_off(file))
            return (flags & ~TH_PUT_OFF) | O_RDWR;
        if (command == F_GETFL)
            return th_libc(flags);
        if ((flags & TH_PUT_OFF) == TH_PUT_OFF)
            (void)th_catch_up(file);
    }
    RETURN_CAUGHT_UP(file, (int)next(file, command, argument));
}
TH_ALSO(fcntl, fcntl64);

/* numpy.memmap maps a data set for writing unless told not to, and it may be terabytes. */
TH_REPLACE(long, mmap, long address, long size, int protection, int flags, int file, off_t start) {
    long mapped = th_kernel6(SYS_mmap, address, size, protection, flags, file, start);
    if (mapped == -EACCES && th_is_put_off(file)) {
        th_dry_note(TH_DRY_CAVEAT,
                    "An existing file of 64 MiB or more was mapped for writing. It was not copied, "
                    "so anything stored through that mapping was seen only through it.");
        flags = (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_NORESERVE;
        mapped = th_kernel6(SYS_mmap, address, size, protection, flags, file, start);
    }
    return th_libc(mapped);
}
TH_ALSO(mmap, mmap64);
