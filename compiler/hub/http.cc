#include "compiler/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "support/curl/handle.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int kMaxRedirects = 10;

struct Transfer {
  CURL* curl;
  const HttpRequest* request;
  int64_t received = 0;
  absl::Status failure;
};

size_t Receive(const char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const int status = HttpStatusOf(transfer.curl);
  if (status / 100 != 2) return size;
  const int64_t start = status == 206 ? transfer.request->first_byte : 0;
  transfer.failure = transfer.request->sink(start + transfer.received, {data, size});
  transfer.received += static_cast<int64_t>(size);
  return transfer.failure.ok() ? size : CURL_WRITEFUNC_ERROR;
}

absl::Status TransportError(CURLcode code, std::string_view detail) {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return absl::FailedPreconditionError(
        absl::StrCat(detail, "; set SSL_CERT_FILE to a file with the certificates to trust"));
  }
  if (code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT) return Invalid(detail);
  return absl::UnavailableError(detail);
}

// One exchange. Sets `url` to where a redirect points, or clears it.
absl::StatusOr<HttpResponse> Exchange(const HubSettings& settings, const HttpRequest& request, std::string& url) {
  std::array<char, CURL_ERROR_SIZE> detail{};
  ASSIGN_OR_RETURN(const CurlHandle handle, NewCurlHandle());
  CURL* curl = handle.get();
  Transfer transfer{.curl = curl, .request = &request};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.head ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{request.timeout_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{request.timeout_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.first_byte > 0) curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
  if (!settings.token.empty() && url.starts_with(settings.endpoint + "/")) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.failure);
  if (code != CURLE_OK) return TransportError(code, detail[0] != '\0' ? detail.data() : curl_easy_strerror(code));

  HttpResponse response{.status = HttpStatusOf(curl)};
  for (curl_header* header = nullptr; (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    response.headers[absl::AsciiStrToLower(header->name)] = header->value;
  }
  const char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  url = location != nullptr ? location : "";
  return response;
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::StatusOr<HttpResponse> SendHttp(const HubSettings& settings, const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    ASSIGN_OR_RETURN(HttpResponse response, Exchange(settings, request, url));
    if (url.empty() || response.headers.contains(request.final_header)) return response;
  }
  return Invalid("the hub redirected more than ", kMaxRedirects, " times; check HF_ENDPOINT");
}

std::string EscapeForUrl(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), /*length=*/0), &curl_free);
  return escaped.get();
}

}  // namespace vlmc
