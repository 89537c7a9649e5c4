#include <string>
#include <string_view>
#include <utility>

#include "runtime/tokenizer/decoder.h"
#include "runtime/tokenizer/tokenizer.h"
#include "runtime/tokenizer/utf8.h"

namespace vlmc {
namespace {

using tokenization::Decoder;
using tokenization::ScanUtf8;

constexpr std::string_view kReplacementCharacter = "\uFFFD";

// Empties `bytes`, but for an unfinished last character if `more_may_follow`. Each broken sequence becomes one U+FFFD.
std::string TakeCharacters(std::string& bytes, bool more_may_follow) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const tokenization::Utf8Scan scan = ScanUtf8(rest);
    text.append(rest.substr(0, scan.valid));
    rest.remove_prefix(scan.valid);
    if (rest.empty() || (scan.may_complete && more_may_follow)) break;
    text.append(kReplacementCharacter);
    rest.remove_prefix(scan.broken);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

// Empties `run`, the bytes of consecutive <0xNN> tokens. Unless all of it is valid, each byte becomes a U+FFFD.
std::string TakeFallbackRun(std::string& run) {
  std::string text = std::exchange(run, {});
  if (ScanUtf8(text).broken == 0) return text;
  std::string replaced;
  for (size_t i = 0; i < text.size(); ++i) replaced.append(kReplacementCharacter);
  return replaced;
}

}  // namespace

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens, bool starts_text)
    : decoder_(&tokenizer.decoder()),
      skip_special_tokens_(skip_special_tokens),
      strip_space_(starts_text && decoder_->strips_first_space()) {}

std::string StreamDecoder::Push(int32_t id) {
  const Decoder::Token token = decoder_->Find(id);
  if (token.bytes.empty() || (token.is_skippable && skip_special_tokens_)) return {};
  if (decoder_->kind() == Decoder::Kind::kByteLevel) {
    return TakeCharacters(held_.append(token.bytes), /*more_may_follow=*/true);
  }
  if (!token.is_fallback_byte) return StripFirstSpace(TakeFallbackRun(held_).append(token.bytes));
  held_.append(token.bytes);
  return {};
}

std::string StreamDecoder::Flush() {
  if (decoder_->kind() == Decoder::Kind::kByteLevel) return TakeCharacters(held_, /*more_may_follow=*/false);
  return StripFirstSpace(TakeFallbackRun(held_));
}

std::string StreamDecoder::StripFirstSpace(std::string text) {
  if (!text.empty() && std::exchange(strip_space_, false) && text.front() == ' ') text.erase(0, 1);
  return text;
}

}  // namespace vlmc
