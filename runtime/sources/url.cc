#include "runtime/sources/url.h"

#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "support/status.h"

namespace vlmc {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

}  // namespace

absl::Status Url::Set(std::string_view text) {
  constexpr size_t kMaxBytes = 65536;
  if (text.size() > kMaxBytes) return Invalid("the URL is longer than the limit of ", kMaxBytes, " bytes");
  if (absl::StrContains(text, '\0')) return Invalid("the URL is malformed: it has a NUL character");
  // Like a browser, this escapes spaces and non-ASCII bytes, and leaves escapes as they are.
  const CURLUcode code = curl_url_set(handle(), CURLUPART_URL, std::string(text).c_str(),
                                      CURLU_ALLOW_SPACE | CURLU_URLENCODE | CURLU_NON_SUPPORT_SCHEME);
  return code == CURLUE_OK ? absl::OkStatus() : Invalid("the URL is malformed: ", curl_url_strerror(code));
}

std::string Url::Part(CURLUPart part, unsigned flags) const {
  char* text = nullptr;
  if (curl_url_get(handle(), part, &text, flags) != CURLUE_OK) return "";
  return CurlText(text, &curl_free).get();
}

std::string Url::Host() const { return absl::AsciiStrToLower(Part(CURLUPART_HOST)); }

std::string Unescape(std::string_view text) {
  // libcurl takes a length of 0 to mean a C string.
  if (text.empty() || text.size() > INT_MAX) return "";
  int size = 0;
  const CurlText bytes(curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), &curl_free);
  return bytes ? std::string(bytes.get(), size) : "";
}

absl::StatusOr<std::string> NormalHost(std::string_view host) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !(host.starts_with('[') && host.ends_with(']'));
  Url url;
  if (host.find_first_of("/@?#") != std::string_view::npos ||
      !url.Set(bare_ipv6 ? absl::StrCat("http://[", host, "]") : absl::StrCat("http://", host)).ok()) {
    return Invalid("expected a host name or IP address, with no scheme, port, path or wildcard, but found '", host,
                   "'");
  }
  return url.Host();
}

}  // namespace vlmc
