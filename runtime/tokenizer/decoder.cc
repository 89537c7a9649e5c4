#include "runtime/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "absl/strings/str_replace.h"
#include "runtime/tokenizer/byte_level.h"
#include "runtime/tokenizer/normalizer.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

std::optional<char> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

absl::Status Decoder::ReadSteps(const Setting& stage) {
  ASSIGN_OR_RETURN(const std::vector<Setting> steps, stage.Steps("decoders"));
  const auto steps_are = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::equal(steps, types,
                              [](const Setting& step, std::string_view type) { return step["type"].Is(type); });
  };
  if (steps_are({"ByteLevel"})) return absl::OkStatus();
  kind_ = Kind::kByteFallback;
  strips_first_space_ = steps_are({"Replace", "ByteFallback", "Fuse", "Strip"});
  if (!strips_first_space_ && !steps_are({"Replace", "ByteFallback", "Fuse"})) {
    return stage.Unsupported("ByteLevel, or the sequence Replace, ByteFallback, Fuse and an optional Strip,");
  }
  RETURN_IF_ERROR(steps.front()["pattern"]["String"].RequireText(kMetaspace));
  RETURN_IF_ERROR(steps.front()["content"].RequireText(" "));
  if (!strips_first_space_) return absl::OkStatus();
  const Setting& strip = steps.back();
  if (!strip["start"].Is(1)) return strip["start"].Unsupported("1");
  if (!strip["stop"].Is(0)) return strip["stop"].Unsupported("0");
  return strip["content"].RequireText(" ");
}

absl::StatusOr<Decoder> Decoder::From(const Setting& stage, std::span<const std::string_view> spellings) {
  Decoder decoder;
  RETURN_IF_ERROR(decoder.ReadSteps(stage));
  decoder.is_fallback_byte_.resize(spellings.size());
  decoder.is_skippable_.resize(spellings.size());
  std::string bytes;
  for (size_t id = 0; id < spellings.size(); ++id) {
    bytes.clear();
    if (decoder.kind_ == Kind::kByteLevel) {
      AppendByteLevelBytes(spellings[id], bytes);
    } else if (const std::optional<char> byte = FallbackByte(spellings[id])) {
      bytes.push_back(*byte);
      decoder.is_fallback_byte_[id] = true;
    } else {
      bytes = absl::StrReplaceAll(spellings[id], {{kMetaspace, " "}});
    }
    decoder.bytes_.Add(bytes);
  }
  return decoder;
}

Decoder::Token Decoder::Find(int32_t id) const {
  if (id < 0 || id >= size()) return {};
  return {.bytes = bytes_[id], .is_fallback_byte = is_fallback_byte_[id], .is_skippable = is_skippable_[id]};
}

}  // namespace vlmc::tokenization
