/* Sharing blocks with another process. The importer is a child that obeys one-letter orders. */
#include "card_rig.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tallyheap/allocator.h>
#include <tallyheap/ipc.h>
#include <unistd.h>

enum { OPEN, CLOSE, COUNT_BYTES, FILL, COMMITTED, CLOSE_DEVICE, REACH_FROM_PEER, SURVIVE_FAILURES };
enum { BYTE = 0x5a, OTHER_BYTE = 0x11 };

typedef struct order {
    int64_t kind, size;
    tally_ipc_handle handle;
} order;

typedef struct importer {
    pid_t process;
    int channel;
} importer;

/* As a container's default profile does. */
static void deny_pidfd_getfd(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_getfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(rules), rules};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    require(syscall(SYS_pidfd_getfd, -1, 0, 0) == -1 && errno == EPERM);
}

static int64_t count_bytes(const void *block, int64_t size, int byte) {
    int64_t count = 0;
    for (int64_t i = 0; i < size; i++)
        count += ((const uint8_t *)block)[i] == byte;
    return count;
}

static int reach_from_peer(void *block) {
    tally_device peer = 0;
    require_ok(find_card(":1", &peer));
    require_ok(tally_enable_peer_access(card.device, peer));
    card.standin_use_device(1);
    return card.standin_launch(NULL, NULL, block, 1, NULL, 0);
}

/* Fails each driver call of an open in turn. Gives the number of opens that failed. */
static int64_t survive_failures(const tally_ipc_handle *handle) {
    for (int64_t nth = 1;; nth++) {
        void *block = NULL;
        card.standin_fail(nth, 1, 0);
        const tally_status status = tally_ipc_open(card.device, handle, &block);
        card.standin_fail(0, 0, 0);
        require(status == TALLY_OK || (status == TALLY_ERROR_DRIVER && block == NULL));
        require(status != TALLY_OK || tally_ipc_close(block) == TALLY_OK);
        require(count_of("reserved_bytes") == 0);
        if (status == TALLY_OK)
            return nth - 1;
    }
}

static int64_t obey(const order *given) {
    static void *block;
    require(block != NULL || (given->kind != COUNT_BYTES && given->kind != FILL));
    switch (given->kind) {
    case OPEN:
        return tally_ipc_open(card.device, &given->handle, &block);
    case CLOSE:
        return tally_ipc_close(block);
    case COUNT_BYTES:
        return count_bytes(block, given->size, BYTE);
    case FILL:
        return memset(block, OTHER_BYTE, (size_t)given->size) == NULL;
    case COMMITTED:
        return committed_of(card.pool) + count_of("used_bytes");
    case CLOSE_DEVICE:
        require_ok(tally_allocator_destroy(card.pool));
        return tally_device_close(card.device);
    case REACH_FROM_PEER:
        return reach_from_peer(block);
    default:
        return survive_failures(&given->handle);
    }
}

/* Before the parent opens the device, since no driver survives a fork. */
static importer start_importer(void) {
    int ends[2];
    assert_is(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    const pid_t process = fork();
    if (process == 0) {
        close(ends[0]);
        deny_pidfd_getfd();
        card_open(64 * MIB, NULL);
        for (order given; read(ends[1], &given, sizeof given) == sizeof given;) {
            const int64_t result = obey(&given);
            require(card.standin_first_violation()[0] == '\0');
            require(write(ends[1], &result, sizeof result) == sizeof result);
        }
        _exit(0);
    }
    close(ends[1]);
    return (importer){process, ends[0]};
}

static int64_t tell(importer child, order given) {
    int64_t result = 0;
    assert_is(write(child.channel, &given, sizeof given), sizeof given);
    assert_is(read(child.channel, &result, sizeof result), sizeof result);
    return result;
}

static void kill_importer(importer child) {
    kill(child.process, SIGKILL);
    waitpid(child.process, NULL, 0);
    close(child.channel);
}

static order export_filled(void *block, int64_t size) {
    order opening = {.kind = OPEN};
    memset(block, BYTE, (size_t)size);
    assert_ok(tally_ipc_export(card.pool, block, &opening.handle));
    return opening;
}

static int64_t pending_after_trim(void) {
    assert_ok(tally_trim(card.pool));
    card_verify();
    return stats_of(card.pool).pending.all.current;
}

static void an_importer_keeps_a_freed_block_without_pidfd_getfd(void **state) {
    (void)state;
    skip_under_emulation("qemu has no seccomp");
    const importer child = start_importer();
    card_open(64 * MIB, NULL);
    void *block = must_alloc(card.pool, 4 * MIB);
    assert_is(tell(child, export_filled(block, 4 * MIB)), TALLY_OK);
    const int64_t committed = committed_of(card.pool);
    assert_is(tell(child, (order){.kind = COMMITTED}), 0);
    assert_ok(tally_free(card.pool, block));
    assert_is(pending_after_trim(), 4 * MIB);
    assert_is(committed_of(card.pool), committed);

    /* Whatever else the device can hold, none of it is that block's memory. */
    void *others[64] = {0};
    size_t count = 0;
    for (; tally_alloc(card.pool, PAGE, 0, card.s1, &others[count]) == TALLY_OK; count++)
        memset(others[count], OTHER_BYTE, PAGE);
    assert_contains(tally_last_error(), "pending");
    assert_is((int64_t)count * PAGE, 60 * MIB);
    assert_is(tell(child, (order){.kind = COUNT_BYTES, .size = 4 * MIB}), 4 * MIB);

    assert_is(tell(child, (order){.kind = CLOSE}), TALLY_OK);
    others[count++] = must_alloc(card.pool, 4 * MIB);
    free_all(card.pool, others, count);
    kill_importer(child);
    card_close();
}

static void a_block_inside_a_page_is_shared_both_ways(void **state) {
    (void)state;
    const importer child = start_importer();
    card_open(64 * MIB, NULL);
    void *blocks[] = {must_alloc(card.pool, 3 * MIB), must_alloc(card.pool, 5 * MIB + 512)};
    const order opening = export_filled(blocks[1], 5 * MIB);
    assert_memory_equal(export_filled(blocks[1], 1).handle.bytes, opening.handle.bytes,
                        sizeof opening.handle);
    assert_is(tell(child, opening), TALLY_OK);
    assert_is(tell(child, (order){.kind = FILL, .size = 5 * MIB}), 0);
    assert_is(count_bytes(blocks[1], 5 * MIB, OTHER_BYTE), 5 * MIB);
    assert_is(count_bytes(blocks[0], 3 * MIB, OTHER_BYTE), 0);
    assert_is(tell(child, (order){.kind = REACH_FROM_PEER}), 0);
    assert_is(tell(child, (order){.kind = CLOSE_DEVICE}), TALLY_ERROR_IN_USE);
    kill_importer(child);
    free_all(card.pool, blocks, COUNT_OF(blocks));
    while (pending_after_trim() != 0)
        usleep(1000);
    card_close();
}

static void a_block_waits_for_every_importer_and_stream(void **state) {
    (void)state;
    const importer first = start_importer(), second = start_importer();
    card_open(64 * MIB, NULL);
    void *block = must_alloc(card.pool, 4 * MIB);
    const order opening = export_filled(block, 4 * MIB);
    assert_is(tell(first, opening), TALLY_OK);
    assert_ok(tally_declare_use(card.pool, block, card.s2));
    assert_ok(tally_free(card.pool, block));
    assert_is(tell(second, opening), TALLY_OK);
    assert_is(tell(first, (order){.kind = CLOSE}), TALLY_OK);
    assert_is(tell(first, (order){.kind = CLOSE}), TALLY_ERROR_UNKNOWN_POINTER);
    assert_is(pending_after_trim(), 4 * MIB);
    assert_status(TALLY_ERROR_IN_USE, tally_allocator_destroy(card.pool));
    assert_contains(tally_last_error(), "another process");

    kill_importer(second);
    while (pending_after_trim() != 0)
        usleep(1000);
    kill_importer(first);
    card_close();
}

static void a_handle_ends_with_its_block(void **state) {
    (void)state;
    const importer child = start_importer();
    card_open(64 * MIB, NULL);
    void *block = must_alloc(card.pool, 4 * MIB);
    const order stale = export_filled(block, 1);
    assert_ok(tally_free(card.pool, block));
    assert_is(stats_of(card.pool).pending.all.current, 0);
    assert_is(tell(child, stale), TALLY_ERROR_UNKNOWN_POINTER);
    assert_ptr_equal(must_alloc(card.pool, 4 * MIB), block);
    export_filled(block, 1);
    assert_is(tell(child, stale), TALLY_ERROR_UNKNOWN_POINTER);
    assert_ok(tally_free(card.pool, block));
    kill_importer(child);
    card_close();
}

static void an_importer_gets_the_pointer_that_a_guard_gave(void **state) {
    (void)state;
    const importer child = start_importer();
    card_open(64 * MIB, NULL);
    tally_allocator *guard = NULL;
    assert_ok(tally_guard_create(card.pool, &guard));
    void *block = must_alloc(guard, 1000);
    card.standin_run_all();
    memset(block, BYTE, 1000);
    order opening = {.kind = OPEN};
    assert_ok(tally_ipc_export(guard, block, &opening.handle));
    assert_is(tell(child, opening), TALLY_OK);
    assert_is(tell(child, (order){.kind = COUNT_BYTES, .size = 1000}), 1000);
    assert_is(tell(child, (order){.kind = CLOSE}), TALLY_OK);
    assert_ok(tally_free(guard, block));
    assert_ok(tally_allocator_destroy(guard));
    kill_importer(child);
    card_close();
}

static void a_failed_open_holds_nothing(void **state) {
    (void)state;
    const importer child = start_importer();
    card_open(64 * MIB, NULL);
    void *block = must_alloc(card.pool, 6 * MIB);
    order sweep = export_filled(block, 1);
    sweep.kind = SURVIVE_FAILURES;
    assert_at_least(tell(child, sweep), card.setup->has_virtual_memory ? 8 : 1);
    assert_ok(tally_free(card.pool, block));
    assert_is(stats_of(card.pool).pending.all.current, 0);
    kill_importer(child);
    card_close();
}

static void bad_input_is_named(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    tally_ipc_handle handle = {{0}};
    void *opened = NULL;
    char *block = must_alloc(card.pool, MIB);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_ipc_open(card.device, &handle, &opened));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_ipc_open(card.device, NULL, &opened));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_ipc_export(card.pool, block, NULL));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_ipc_export(card.pool, block + 1, &handle));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_ipc_close(block));
    assert_ok(tally_ipc_export(card.pool, block, &handle));
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_ipc_open(TALLY_CPU, &handle, &opened));
    assert_contains(tally_last_error(), "cannot import this memory of cuda");
    assert_ok(tally_free(card.pool, block));
    card_close();
}

static void a_driver_that_cannot_export_says_so(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    tally_ipc_handle handle;
    void *block = must_alloc(card.pool, MIB);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_ipc_export(card.pool, block, &handle));
    assert_contains(tally_last_error(), "cannot export");
    assert_ok(tally_free(card.pool, block));
    card_close();
}

#define ON_CUDA(test) ON(cuda, test), ON(cuda_plain, test)

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_CUDA(an_importer_keeps_a_freed_block_without_pidfd_getfd),
        ON_CUDA(a_block_inside_a_page_is_shared_both_ways),
        ON_CUDA(a_block_waits_for_every_importer_and_stream),
        ON_CUDA(a_handle_ends_with_its_block),
        ON_CUDA(an_importer_gets_the_pointer_that_a_guard_gave),
        ON_CUDA(a_failed_open_holds_nothing),
        ON_CUDA(bad_input_is_named),
        ON(ascend, a_driver_that_cannot_export_says_so),
    };
    return run_apart(tests, argv);
}
