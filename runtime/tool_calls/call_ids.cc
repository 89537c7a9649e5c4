#include "runtime/tool_calls/call_ids.h"

#include <algorithm>
#include <span>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "support/digest.h"

namespace vlmc {
namespace {

constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr size_t kMistralLength = 9;
constexpr size_t kOpenAiLength = 24;

std::string RandomText(size_t length) {
  thread_local absl::BitGen random;
  std::string text(length, ' ');
  for (char& character : text) character = kAlphabet[absl::Uniform<size_t>(random, 0, kAlphabet.size())];
  return text;
}

}  // namespace

std::string NewCallId(CallFormat format) {
  return IsMistral(format) ? RandomText(kMistralLength) : "call_" + RandomText(kOpenAiLength);
}

std::string AcceptedCallId(std::string_view id, CallFormat format) {
  if (!IsMistral(format) || (id.size() == kMistralLength && std::ranges::all_of(id, absl::ascii_isalnum))) {
    return std::string(id);
  }
  const Digest digest = DigestOf(std::as_bytes(std::span(id)));
  std::string text;
  for (const uint8_t byte : std::span(digest).first(kMistralLength)) text += kAlphabet[byte % kAlphabet.size()];
  return text;
}

}  // namespace vlmc
