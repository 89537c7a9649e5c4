#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <type_traits>

#include "absl/time/time.h"
#include "runtime/jinja/error.h"
#include "runtime/jinja/limits.h"

namespace vlmc::jinja {

// An array with room at its end. Values see only the used part, so growing it changes none of them.
template <typename T>
struct Growable {
  T* items;
  size_t used;
  size_t capacity;
};

// The memory and the budgets of one rendering. Every value lives until the rendering ends, so values are plain
// pointers and may refer to each other freely.
class Context {
 public:
  // Holds one level of recursion while it lives.
  class Level {
   public:
    explicit Level(Context& context) : context_(context) {
      context_.Step();
      if (++context_.depth_ > kMaxDepth) Fail("recursion is deeper than the limit of ", kMaxDepth, " levels");
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --context_.depth_; }

   private:
    Context& context_;
  };

  explicit Context(absl::Time now) : now_(now) {}

  absl::Time now() const { return now_; }
  int line() const { return line_; }
  void set_line(int line) { line_ = line; }

  void Step(size_t count = 1) {
    steps_ += count;
    if (steps_ > kMaxSteps) Fail("rendering takes more than the limit of ", kMaxSteps, " steps");
  }
  void Scan(size_t bytes) { Step(bytes / kBytesPerStep); }

  // Counts memory, here or on the heap, before it is taken.
  void Charge(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxMemoryBytes) Fail("rendering needs more than the limit of ", kMaxMemoryBytes >> 20, " MiB");
  }

  // The items are not initialised.
  template <typename T>
  T* Allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    Charge(count * sizeof(T));
    return static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
  }

  template <typename T>
  T* New(const T& value) {
    return std::construct_at(Allocate<T>(1), value);
  }

  // Returns `head` followed by `tail`. When `head` ends the used part of `array`, only `tail` is copied, so that
  // building a text or a list piece by piece takes linear time. Otherwise `array` is set to a new one.
  template <typename T>
  std::span<const T> Join(std::span<const T> head, std::span<const T> tail, Growable<T>*& array) {
    const size_t size = head.size() + tail.size();
    if (array == nullptr || head.data() + head.size() != array->items + array->used ||
        array->used + tail.size() > array->capacity) {
      array = New(Growable<T>{Allocate<T>(2 * size), head.size(), 2 * size});
      std::uninitialized_copy(head.begin(), head.end(), array->items);
    }
    const T* end = std::uninitialized_copy(tail.begin(), tail.end(), array->items + array->used);
    array->used += tail.size();
    return {end - size, size};
  }

 private:
  std::pmr::monotonic_buffer_resource arena_;
  absl::Time now_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace vlmc::jinja
