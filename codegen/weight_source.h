#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace vlmc {

// The values behind each `vlm.weight`, whatever their layout on disk. They were validated on import.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Writes `count` rows from `first` on, row-major, in the element type that the IR gives the weight. A ui4 takes a
  // whole byte, and a vector is one row. Thread-safe. Callers ask for about 64 to 128 rows at a time.
  virtual void ReadRows(std::string_view key, int64_t first, int64_t count, std::span<std::byte> out) const = 0;
};

}  // namespace vlmc
