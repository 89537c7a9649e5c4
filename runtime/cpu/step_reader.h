#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "plan/program_generated.h"
#include "runtime/cpu/attention.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/matrix.h"
#include "runtime/cpu/routing.h"

namespace vlmc::cpu {

// Where a plan's buffers are.
struct Addresses {
  const std::byte* weights;
  std::byte* arena;
  std::byte* cache;
  int64_t page_bytes;
  int64_t pages;
  std::vector<std::byte*> ports;
};

// A size that each job sets.
struct Count {
  const int32_t* value;
  int64_t most;

  absl::Status Check() const;
};

// Takes a step's arguments in the forms that plan/host_steps.fbs names, and checks each. After a failure it gives
// harmless numbers, so a caller reads on and asks Finish once.
class StepReader {
 public:
  enum Access : uint8_t { kRead, kWrite };

  // Far above any model, and low enough that the product of two sizes cannot wrap.
  static constexpr int64_t kMaxSize = int64_t{1} << 28;

  StepReader(const fb::Step& step, const Addresses& addresses) : step_(step), addresses_(addresses) {}

  int64_t Integer(int64_t least, int64_t most);
  int64_t Size() { return Integer(1, kMaxSize); }
  template <typename Enum>
  Enum Choice(Enum last) {
    return static_cast<Enum>(Integer(0, static_cast<int64_t>(last)));
  }
  float Real();

  Count NextCount();
  Matrix NextMatrix(int64_t rows, int64_t columns, Access access = kRead);
  Experts NextExperts(int64_t rows);
  Weight NextWeight(int64_t stacked = 1);
  CacheLayer NextCache();
  template <typename T>
  const T* Input(int64_t rows, int64_t columns = 1) {
    return reinterpret_cast<const T*>(Buffer({rows, columns, sizeof(T)}, alignof(T), kRead));
  }
  template <typename T>
  T* Result(int64_t rows, int64_t columns = 1) {
    return reinterpret_cast<T*>(Buffer({rows, columns, sizeof(T)}, alignof(T), kWrite));
  }

  void Require(bool condition, std::string_view otherwise);
  // The first failure, or that arguments are left over.
  absl::Status Finish();

 private:
  // A type up to `last`, or FP8.
  Type TypeOrFp8(Type last);
  const fb::Buffer* NextBuffer(std::initializer_list<int64_t> byte_factors, size_t alignment);
  std::byte* Buffer(std::initializer_list<int64_t> byte_factors, size_t alignment, Access access);

  const fb::Step& step_;
  const Addresses& addresses_;
  uint32_t buffers_taken_ = 0;
  uint32_t integers_taken_ = 0;
  uint32_t reals_taken_ = 0;
  absl::Status status_;
};

}  // namespace vlmc::cpu
