// The threads and the memory of the machine.
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "runtime/cpu/host_memory.h"
#include "runtime/cpu/thread_pool.h"
#include "support/file.h"
#include "tests/folder.h"

namespace vlmc::cpu {
namespace {

TEST(ThreadPoolTest, RunsEachTaskOnceAndShowsItsWrites) {
  for (const int threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      std::vector<int> runs(loop % 23);
      pool.RunRanges(std::ssize(runs), 1 + loop % 3, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) ++runs[index];
      });
      ASSERT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(ThreadPoolTest, WakesSleepingWorkersAndASleepingCaller) {
  constexpr int kThreads = 3;
  constexpr std::chrono::milliseconds kLongerThanASpin(5);
  ThreadPool pool(kThreads);
  const std::thread::id caller = std::this_thread::get_id();
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(kLongerThanASpin);
    std::atomic<int> started = 0;
    std::atomic<int> finished = 0;
    pool.Run(kThreads, [&](int64_t) {
      // Only ends once every thread holds a task.
      for (++started; started < kThreads;) std::this_thread::yield();
      if (std::this_thread::get_id() != caller) std::this_thread::sleep_for(kLongerThanASpin);
      ++finished;
    });
    EXPECT_EQ(finished, kThreads);
  }
}

class HostMemoryTest : public testing::Test {
 protected:
  void Write(std::string_view path, std::string_view text) {
    std::filesystem::create_directories((root_.path() / path).parent_path());
    ASSERT_TRUE(WriteFile(root_.path() / path, text).ok());
  }
  void SetUp() override { Write("proc/meminfo", "MemTotal:   1000 kB\nMemFree:  10 kB\nMemAvailable:    600 kB\n"); }
  std::pair<uint64_t, uint64_t> TotalAndFree() {
    const DeviceMemory memory = ReadHostMemory(root_.path() / "").value();
    return {memory.total_bytes, memory.free_bytes};
  }

  Folder root_;
};

TEST_F(HostMemoryTest, ReadsTheMachine) { EXPECT_THAT(TotalAndFree(), testing::Pair(1024000, 614400)); }

TEST_F(HostMemoryTest, ObeysTheLimitOfAnAncestorGroup) {
  Write("proc/self/cgroup", "0::/outer/inner\n");
  Write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  Write("sys/fs/cgroup/outer/memory.max", "5000\n");
  Write("sys/fs/cgroup/outer/memory.stat", "anon 1200\nfile 3000\n");
  EXPECT_THAT(TotalAndFree(), testing::Pair(5000, 3800));
}

TEST_F(HostMemoryTest, ObeysAVersion1Limit) {
  Write("proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n");
  Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n");
  Write("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 9000\n");
  EXPECT_THAT(TotalAndFree(), testing::Pair(7000, 0));
}

TEST_F(HostMemoryTest, SaysWhatItCannotReadOrReserve) {
  Write("proc/meminfo", "MemTotal: 1000 kB\n");
  EXPECT_THAT(ReadHostMemory(root_.path() / "").status().message(),
              testing::HasSubstr("lacks MemTotal or MemAvailable"));
  EXPECT_THAT(Reserve(uint64_t{1} << 60U, "a test").status().message(), testing::HasSubstr("GiB for a test"));
}

}  // namespace
}  // namespace vlmc::cpu
