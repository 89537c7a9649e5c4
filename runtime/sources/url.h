#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc {

// A URL as libcurl reads it. The object that is checked is the one that is fetched, so no two parsers can disagree.
class Url {
 public:
  // Replaces the URL. Once there is one, `text` may be relative to it.
  absl::Status Set(std::string_view text);

  // Empty if absent.
  std::string Part(CURLUPart part, unsigned flags = 0) const;
  // In lower case, with an IP address in its usual spelling.
  std::string Host() const;
  CURLU* handle() const { return handle_.get(); }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), &curl_url_cleanup};
};

// Replaces each %XX with its byte.
std::string Unescape(std::string_view text);

// A host name or IP address, spelled as Url::Host spells it.
absl::StatusOr<std::string> NormalHost(std::string_view host);

}  // namespace vlmc
