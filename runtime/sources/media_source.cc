#include "runtime/sources/media_source.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "runtime/sources/address.h"
#include "runtime/sources/download.h"
#include "runtime/sources/local_file.h"
#include "runtime/sources/size_limit.h"
#include "runtime/sources/url.h"
#include "simdutf.h"
#include "support/json.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

bool StartsWith(std::string_view url, std::string_view prefix) {
  return absl::StartsWithIgnoreCase(absl::StripLeadingAsciiWhitespace(url), prefix);
}

// The start of a client's text, fit for a message.
std::string Quoted(std::string_view text) { return absl::StrCat("'", absl::CHexEscape(Excerpt(text)), "'"); }

struct DataUrl {
  bool base64;
  std::string_view payload;
};

absl::StatusOr<DataUrl> SplitDataUrl(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos) return Invalid("expected data:TYPE;base64,CONTENT, but found ", Quoted(url));
  return DataUrl{.base64 = absl::EndsWithIgnoreCase(absl::StripAsciiWhitespace(url.substr(0, comma)), "base64"),
                 .payload = url.substr(comma + 1)};
}

// Takes either alphabet, line breaks, escapes such as %2B, and any amount of padding.
absl::StatusOr<std::string> DecodeBase64(std::string_view text) {
  std::string unescaped;
  if (absl::StrContains(text, '%')) text = unescaped = Unescape(text);
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  if (text.empty()) return Invalid("the data: URL has no content");
  std::string content(simdutf::maximal_binary_length_from_base64(text.data(), text.size()), '\0');
  for (const simdutf::base64_options alphabet : {simdutf::base64_default, simdutf::base64_url}) {
    const simdutf::result result = simdutf::base64_to_binary(text.data(), text.size(), content.data(), alphabet);
    if (result.error != simdutf::SUCCESS) continue;
    content.resize(result.count);
    return content;
  }
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || absl::ascii_isspace(c) || absl::StrContains("+/-_", c);
  };
  const size_t stray = std::ranges::find_if_not(text, fits) - text.begin();
  if (stray == text.size()) return Invalid("the base64 is cut short or mixes two alphabets");
  return Invalid("expected base64, but found ", Quoted(text.substr(stray)), " at offset ", stray);
}

absl::StatusOr<std::string> DecodeDataUrl(std::string_view url) {
  ASSIGN_OR_RETURN(const DataUrl data, SplitDataUrl(url));
  if (data.base64) return DecodeBase64(data.payload);
  // No image or video is all printable, so this is base64 that lacks its label.
  if (!absl::StrContains(data.payload, '%')) return Invalid("expected ;base64 before the comma in ", Quoted(url));
  return Unescape(data.payload);
}

}  // namespace

absl::Status CheckMediaPolicy(const MediaPolicy& policy) {
  for (const std::string& domain : policy.allowed_domains) {
    RETURN_IF_ERROR(InContext("--allowed-media-domains", NormalHost(domain).status()));
  }
  std::error_code ignored;
  if (!policy.allowed_local_path.empty() && !std::filesystem::is_directory(policy.allowed_local_path, ignored)) {
    return Invalid("--allowed-local-media-path: ", policy.allowed_local_path.string(), " is not a folder");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> FetchMedia(std::string_view url, const MediaPolicy& policy,
                                       const std::atomic<bool>* cancel) {
  if (StartsWith(url, "data:")) {
    ASSIGN_OR_RETURN(std::string content, DecodeDataUrl(url));
    if (std::cmp_greater(content.size(), policy.max_bytes)) return TooLarge(policy);
    return content;
  }
  const bool local = StartsWith(url, "file:");
  if (!local && !StartsWith(url, "http:") && !StartsWith(url, "https:")) {
    return Invalid("expected a data:, http:, https: or file: URL, but found ", Quoted(url));
  }
  Url parsed;
  RETURN_IF_ERROR(parsed.Set(absl::StripAsciiWhitespace(url)));
  return local ? ReadLocalFile(parsed, policy) : Download(std::move(parsed), policy, IsPublicAddress, cancel);
}

bool IsFrameList(std::string_view url) { return StartsWith(url, "data:video/jpeg;"); }

absl::StatusOr<std::vector<std::string>> DecodeFrameList(std::string_view url, const MediaPolicy& policy) {
  ASSIGN_OR_RETURN(const DataUrl data, SplitDataUrl(url));
  const std::vector<std::string_view> texts = absl::StrSplit(data.payload, absl::MaxSplits(',', kMaxListedFrames));
  if (texts.size() > kMaxListedFrames) return Invalid("the video lists more than ", kMaxListedFrames, " frames");
  std::vector<std::string> frames(texts.size());
  std::atomic<int64_t> bytes = 0;
  RETURN_IF_ERROR(ParallelFor(texts.size(), AvailableProcessors(), [&](size_t index, int) {
    absl::StatusOr<std::string> frame = DecodeBase64(texts[index]);
    if (!frame.ok()) return InContext(absl::StrCat("frame ", index), frame.status());
    frames[index] = *std::move(frame);
    return (bytes += std::ssize(frames[index])) > policy.max_bytes ? TooLarge(policy) : absl::OkStatus();
  }));
  return frames;
}

}  // namespace vlmc
