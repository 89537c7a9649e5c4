#include "runtime/image/pixel_buffer.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "absl/base/config.h"

namespace vlmc {
namespace {

#ifndef ABSL_HAVE_ADDRESS_SANITIZER

int64_t PageFaults() {
  rusage usage = {};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

size_t MappedBytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

TEST(PixelBufferTest, AFreedBufferIsFilledAgainWithoutPageFaults) {
  const auto faults_to_fill = [](size_t bytes) {
    const int64_t before = PageFaults();
    void* memory = AllocatePixels(bytes);
    std::memset(memory, 1, bytes + kPixelBufferSlack);
    FreePixels(memory, bytes);
    return PageFaults() - before;
  };
  const int64_t first = faults_to_fill(40'000'000);
  EXPECT_LT(faults_to_fill(39'000'000), first / 4);
}

TEST(PixelBufferTest, WhatIsKeptIsBounded) {
  const size_t before = MappedBytes();
  for (size_t bytes = 100'000; bytes < 4 * kMaxSparePixelBytes; bytes += bytes / 8) {
    FreePixels(AllocatePixels(bytes), bytes);
    EXPECT_LE(MappedBytes(), before + kMaxSparePixelBytes + (1 << 20));
  }
}

#endif

}  // namespace
}  // namespace vlmc
