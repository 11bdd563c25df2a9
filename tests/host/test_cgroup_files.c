/* Finding a process's memory limit in the layouts that hosts and containers have. */
#include "backend/host/cgroup.h"
#include "host/system.h"

#define V2_MOUNT "30 24 0:26 / /cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_NONE "9223372036854771712\n"

static void lay_out(const char *groups, const char *mounts) {
    remove_files();
    put_file("/proc/self/cgroup", groups);
    put_file("/proc/self/mountinfo", mounts);
}

static int64_t capacity(void) {
    return (int64_t)th_cgroup_capacity("/proc/self", (th_memory_size){MACHINE_RAM, MACHINE_SWAP});
}

static void version_2_takes_the_lowest_of_the_ancestors(void **state) {
    (void)state;
    lay_out("0::/jobs/a:b\n", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put_file("/cgroup/jobs/a:b/memory.max", "max\n");
    assert_is(capacity(), MACHINE_RAM + MACHINE_SWAP);
    put_file("/cgroup/jobs/memory.max", "2147483648\n");
    assert_is(capacity(), 2 * GIB + MACHINE_SWAP);
    put_file("/cgroup/jobs/a:b/memory.swap.max", "0\n");
    put_file("/cgroup/jobs/a:b/memory.max", "4294967296\n");
    assert_is(capacity(), 2 * GIB);
}

static void a_container_finds_its_limit_at_the_top_of_its_mount(void **state) {
    (void)state;
    lay_out("0::/\n", V2_MOUNT);
    put_file("/cgroup/memory.max", "1073741824\n");
    assert_is(capacity(), GIB + MACHINE_SWAP);

    lay_out("5:cpu:/other\n4:blkio,memory:/docker/1f\n0::/\n",
            V2_MOUNT "40 30 0:36 /docker/1f /cgroup\\040one ro - cgroup cgroup rw,blkio,memory\n");
    put_file("/cgroup one/memory.limit_in_bytes", "2147483648\n");
    put_file("/cgroup one/memory.memsw.limit_in_bytes", "3221225472\n");
    assert_is(capacity(), 3 * GIB);
}

static void version_1_tells_of_ancestors_that_are_not_mounted(void **state) {
    (void)state;
    lay_out("4:memory:/pod/1\n", "40 30 0:36 /pod/1 /cgroup ro - cgroup cgroup rw,memory\n");
    put_file("/cgroup/memory.limit_in_bytes", V1_NONE);
    assert_is(capacity(), MACHINE_RAM + MACHINE_SWAP);
    put_file("/cgroup/memory.stat", "rss 5\nhierarchical_memory_limit 1073741824\n"
                                    "hierarchical_memsw_limit " V1_NONE);
    assert_is(capacity(), GIB + MACHINE_SWAP);
}

static void another_groups_limit_and_damaged_files_are_no_limit(void **state) {
    (void)state;
    const char *layouts[][2] = {
        {"0::/../outside\n", V2_MOUNT},
        {"0::/jobs2\n", "30 24 0:26 /jobs /cgroup rw - cgroup2 cgroup2 rw\n"},
        {"4:memory:/\n0::/\n", V2_MOUNT},
        {"\n:\n0\n", V2_MOUNT},
        {"0::/\n", "\n - \n30 24 - cgroup2\n1 2 3 / /cgroup rw - \n"},
        {"4:memory:/\n", "1 2 3 / /cgroup rw - cgroup\n"}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        lay_out(layouts[i][0], layouts[i][1]);
        put_file("/cgroup/memory.max", "1073741824\n");
        assert_is(capacity(), MACHINE_RAM + MACHINE_SWAP);
    }
}

int main(void) {
    const struct CMUnitTest files[] = {
        cmocka_unit_test(version_2_takes_the_lowest_of_the_ancestors),
        cmocka_unit_test(a_container_finds_its_limit_at_the_top_of_its_mount),
        cmocka_unit_test(version_1_tells_of_ancestors_that_are_not_mounted),
        cmocka_unit_test(another_groups_limit_and_damaged_files_are_no_limit),
    };
    return cmocka_run_group_tests(files, NULL, NULL);
}
