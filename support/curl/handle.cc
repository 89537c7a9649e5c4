#include "support/curl/handle.h"

#include <unistd.h>

#include <optional>
#include <string>

#include "support/environment.h"

namespace vlmc {
namespace {

// libcurl's own default names a file of the build environment, which a copied binary does not have.
std::optional<std::string> CaFile() {
  if (auto named = Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"})) return named;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, F_OK) == 0) return path;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<CurlHandle> NewCurlHandle() {
  [[maybe_unused]] static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  CurlHandle handle(curl_easy_init(), &curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "vlmc/" VLMC_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 20);
  if (const auto file = CaFile()) curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
  if (const auto folder = Variable({"SSL_CERT_DIR"})) curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
  return handle;
}

int HttpStatusOf(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

}  // namespace vlmc
