#include "core/environment.hpp"

#include <gtest/gtest.h>

#include "core/file.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(ControlGroups, LimitTheMemory) {
  const Scratch root;
  write_files(root.path(), {{"proc/meminfo", "MemTotal: 900 kB\nHugePages_Free: 0\nMemAvailable: 100 kB\n"},
                            {"proc/self/cgroup", "0::/job/step\n"},
                            {"sys/fs/cgroup/job/step/memory.max", "max\n"}});
  EXPECT_EQ(available_memory(root.path()), 102400);
  write_files(root.path(), {{"sys/fs/cgroup/job/memory.max", "5000\n"},
                            {"sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\nshmem 500\n"}});
  EXPECT_EQ(available_memory(root.path()), 3500);
  EXPECT_EQ(host_memory(root.path()), 5000);
  write_files(root.path(),
              {{"proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n"},
               {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "900\n"},
               {"sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 100\ntotal_shmem 20\n"}});
  EXPECT_EQ(available_memory(root.path()), 780);
  EXPECT_EQ(host_memory(root.path()), 900);
}

TEST(ControlGroups, LimitTheCores) {
  const Scratch root;
  const int all = available_cores(root.path());
  write_files(root.path(),
              {{"proc/self/cgroup", "0::/job/step\n"}, {"sys/fs/cgroup/job/step/cpu.max", "max 100000\n"}});
  EXPECT_EQ(available_cores(root.path()), all);
  write_files(root.path(), {{"sys/fs/cgroup/job/cpu.max", "50000 100000\n"}});
  EXPECT_EQ(available_cores(root.path()), 1);
  write_files(root.path(), {{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n"},
                            {"sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n"},
                            {"sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "1000\n"},
                            {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n"},
                            {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "1000\n"}});
  EXPECT_EQ(available_cores(root.path()), all);
  write_files(root.path(), {{"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "1000\n"}});
  EXPECT_EQ(available_cores(root.path()), 1);
}

}  // namespace
}  // namespace troupe::test
