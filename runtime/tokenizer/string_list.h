#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vlmc::tokenization {

// Many short strings, back to back in one buffer of less than 4 GiB.
class StringList {
 public:
  void Add(std::string_view text) {
    bytes_.append(text);
    offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
  }

  size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](size_t index) const { return Joined(index, 1); }
  // The concatenation of `count` strings, starting with number `first`.
  std::string_view Joined(size_t first, size_t count) const {
    return {bytes_.data() + offsets_[first], offsets_[first + count] - offsets_[first]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> offsets_ = {0};
};

}  // namespace vlmc::tokenization
