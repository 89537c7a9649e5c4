#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/tokenizer/setting.h"
#include "runtime/tokenizer/string_list.h"

namespace vlmc::tokenization {

// The `decoder` stage, applied to every token ahead of time.
class Decoder {
 public:
  enum class Kind : uint8_t { kByteLevel, kByteFallback };

  struct Token {
    std::string_view bytes;
    bool is_fallback_byte = false;  // It is spelled <0xNN>.
    bool is_skippable = false;      // `skip_special_tokens` drops it.
  };

  // `spellings` holds every token by id.
  static absl::StatusOr<Decoder> From(const Setting& stage, std::span<const std::string_view> spellings);
  void MarkSkippable(int32_t id) { is_skippable_[id] = true; }

  // An id that is not defined has no bytes.
  Token Find(int32_t id) const;
  int32_t size() const { return static_cast<int32_t>(bytes_.size()); }
  Kind kind() const { return kind_; }
  bool strips_first_space() const { return strips_first_space_; }

 private:
  absl::Status ReadSteps(const Setting& stage);

  Kind kind_ = Kind::kByteLevel;
  bool strips_first_space_ = false;
  StringList bytes_;
  std::vector<bool> is_fallback_byte_;
  std::vector<bool> is_skippable_;
};

}  // namespace vlmc::tokenization
