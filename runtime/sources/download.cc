#include "runtime/sources/download.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/sources/size_limit.h"
#include "support/curl/handle.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
constexpr int kCancelPollMilliseconds = 20;

// What holds for a download across its redirects.
struct Rules {
  const MediaPolicy& policy;
  absl::FunctionRef<bool(const sockaddr&)> is_public;
  const std::atomic<bool>* cancel;
  Clock::time_point deadline;

  bool public_only() const { return policy.allowed_domains.empty(); }
};

struct Transfer {
  const Rules& rules;
  CURL* curl;
  bool had_allowed_address = false;
  bool too_large = false;
  std::string body;
};

struct Reply {
  std::string body;
  std::string redirect;
};

// libcurl calls this with each address that it is about to connect to, so a name cannot change its answer in between.
curl_socket_t OpenSocket(void* context, curlsocktype /*purpose*/, curl_sockaddr* address) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.rules.public_only() && !transfer.rules.is_public(address->addr)) return CURL_SOCKET_BAD;
  transfer.had_allowed_address = true;
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

// Sees the body after decompression. The body of an error or a redirect is not waited for.
size_t Receive(const char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (HttpStatusOf(transfer.curl) / 100 != 2) return CURL_WRITEFUNC_ERROR;
  transfer.too_large = std::cmp_greater(transfer.body.size() + size, transfer.rules.policy.max_bytes);
  if (transfer.too_large) return CURL_WRITEFUNC_ERROR;
  transfer.body.append(data, size);
  return size;
}

// curl_easy_perform would notice a cancellation only once a second.
absl::StatusOr<CURLcode> Perform(CURL* curl, const Rules& rules) {
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi(curl_multi_init(), &curl_multi_cleanup);
  // Cleaning up would otherwise wait for a slow name lookup, past a cancellation or the deadline.
  curl_multi_setopt(multi.get(), CURLMOPT_QUICK_EXIT, 1L);
  if (curl_multi_add_handle(multi.get(), curl) != CURLM_OK) return absl::InternalError("cannot start libcurl");
  const absl::Cleanup remove = [&] { curl_multi_remove_handle(multi.get(), curl); };
  while (true) {
    if (rules.cancel != nullptr && *rules.cancel) return absl::CancelledError("the download was cancelled");
    if (Clock::now() >= rules.deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat("the download took longer than the limit of ", rules.policy.timeout.count() / 1e3, " s"));
    }
    int count = 0;
    const CURLMcode code = curl_multi_perform(multi.get(), &count);
    if (code != CURLM_OK) return absl::InternalError(curl_multi_strerror(code));
    if (const CURLMsg* done = curl_multi_info_read(multi.get(), &count)) return done->data.result;
    curl_multi_poll(multi.get(), nullptr, 0, kCancelPollMilliseconds, nullptr);
  }
}

absl::Status CheckUrl(const Url& url, const MediaPolicy& policy) {
  const std::string scheme = url.Part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return Invalid("expected an http: or https: URL, but found ", scheme, ":");
  const std::string host = url.Host();
  const auto matches = [&](const std::string& domain) {
    const absl::StatusOr<std::string> allowed = NormalHost(domain);
    return allowed.ok() && *allowed == host;
  };
  if (policy.allowed_domains.empty() || std::ranges::any_of(policy.allowed_domains, matches)) return absl::OkStatus();
  return Invalid(host, " is not among the server's --allowed-media-domains");
}

absl::StatusOr<Reply> Exchange(const Url& url, const Rules& rules) {
  RETURN_IF_ERROR(CheckUrl(url, rules.policy));
  std::array<char, CURL_ERROR_SIZE> detail{};
  ASSIGN_OR_RETURN(const CurlHandle handle, NewCurlHandle());
  CURL* curl = handle.get();
  Transfer transfer{.rules = rules, .curl = curl};
  curl_easy_setopt(curl, CURLOPT_CURLU, url.handle());
  // A proxy would choose the address in our place.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, &OpenSocket);
  curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{rules.policy.max_bytes});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  ASSIGN_OR_RETURN(const CURLcode code, Perform(curl, rules));

  // One message for a private name and an unknown one, so that a client cannot learn which private names exist.
  if (rules.public_only() && !transfer.had_allowed_address) {
    return Invalid(url.Host(), " has no public address; to fetch from a private host, start the server with it in ",
                   "--allowed-media-domains");
  }
  const int status = HttpStatusOf(curl);
  curl_header* location = nullptr;
  if (status / 100 == 3 && curl_easy_header(curl, "Location", 0, CURLH_HEADER, -1, &location) == CURLHE_OK &&
      *location->value != '\0') {
    return Reply{.redirect = location->value};
  }
  if (status >= 300) return Invalid(url.Host(), " answered with HTTP status ", status);
  if (transfer.too_large || code == CURLE_FILESIZE_EXCEEDED) return TooLarge(rules.policy);
  if (code != CURLE_OK) {
    return Invalid("cannot fetch from ", url.Host(), ": ", detail[0] != '\0' ? detail.data() : curl_easy_strerror(code),
                   code == CURLE_PEER_FAILED_VERIFICATION ? "; the server's SSL_CERT_FILE names whom to trust" : "");
  }
  return Reply{.body = std::move(transfer.body)};
}

}  // namespace

absl::StatusOr<std::string> Download(Url url, const MediaPolicy& policy,
                                     absl::FunctionRef<bool(const sockaddr&)> is_public,
                                     const std::atomic<bool>* cancel) {
  const Rules rules{policy, is_public, cancel, Clock::now() + policy.timeout};
  absl::StatusOr<Reply> reply = Exchange(url, rules);
  for (int redirects = 0; reply.ok() && !reply->redirect.empty(); ++redirects) {
    if (redirects == kMaxRedirects) return Invalid("the URL redirects more than ", kMaxRedirects, " times");
    const absl::Status parsed = url.Set(reply->redirect);
    reply = parsed.ok() ? Exchange(url, rules) : parsed;
    RETURN_IF_ERROR(InContext("after a redirect", reply.status()));
  }
  RETURN_IF_ERROR(reply.status());
  return std::move(reply->body);
}

}  // namespace vlmc
