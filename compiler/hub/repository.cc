#include "compiler/hub/repository.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "support/json.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kMaxListingBytes = size_t{64} << 20;

// The hub redirects to storage for a large file, and describes the file in the redirect itself.
std::string LinkedHeader(const HttpResponse& response, const std::string& linked, const std::string& plain) {
  return response.Header(response.headers.contains(linked) ? linked : plain);
}

bool IsEtag(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
}

}  // namespace

absl::StatusOr<Listing> Repository::List(const std::string& revision) const {
  std::string body;
  const auto append = [&](int64_t /*offset*/, std::string_view piece) {
    body += piece;
    return body.size() > kMaxListingBytes ? Invalid("the hub's list of files is over ", HumanBytes(kMaxListingBytes))
                                          : absl::OkStatus();
  };
  const std::string url = absl::StrCat(settings_.endpoint, "/api/models/", id_, "/revision/", EscapeForUrl(revision));
  RETURN_IF_ERROR(Send({.url = url, .timeout_seconds = settings_.metadata_timeout_seconds, .sink = append}).status());

  Json info = ParseJson(body).value_or(Json());
  if (!info.is_object() || !info["sha"].is_string() || !IsCommit(info["sha"].get<std::string>()) ||
      !info["siblings"].is_array()) {
    return Invalid(settings_.endpoint, " did not answer with a commit and a list of files; check HF_ENDPOINT");
  }
  Listing listing{.commit = info["sha"].get<std::string>()};
  for (const Json& sibling : info["siblings"]) {
    const auto name = sibling.find("rfilename");
    if (name != sibling.end() && name->is_string()) listing.files.insert(name->get<std::string>());
  }
  return listing;
}

absl::StatusOr<RemoteFile> Repository::Describe(const std::string& commit, const std::string& name) const {
  RemoteFile file{.name = name};
  file.url = absl::StrCat(settings_.endpoint, "/", id_, "/resolve/", commit, "/",
                          absl::StrReplaceAll(EscapeForUrl(name), {{"%2F", "/"}}));
  ASSIGN_OR_RETURN(const HttpResponse response, Send({.url = file.url,
                                                      .head = true,
                                                      .timeout_seconds = settings_.metadata_timeout_seconds,
                                                      .final_header = "x-linked-size"}));
  const std::string etag = LinkedHeader(response, "x-linked-etag", "etag");
  file.etag = absl::StrReplaceAll(absl::StripPrefix(etag, "W/"), {{"\"", ""}});
  if (!IsEtag(file.etag) || !absl::SimpleAtoi(LinkedHeader(response, "x-linked-size", "content-length"), &file.bytes) ||
      file.bytes < 0) {
    return Invalid(settings_.endpoint, " did not answer with a usable ETag and size; check HF_ENDPOINT");
  }
  return file;
}

absl::Status Repository::Read(const RemoteFile& file, int64_t first_byte, decltype(HttpRequest::sink) sink) const {
  return Send({.url = file.url,
               .first_byte = first_byte,
               .timeout_seconds = settings_.download_timeout_seconds,
               .sink = std::move(sink)})
      .status();
}

absl::StatusOr<HttpResponse> Repository::Send(const HttpRequest& request) const {
  absl::StatusOr<HttpResponse> response = SendHttp(settings_, request);
  if (absl::IsUnavailable(response.status())) {
    return absl::UnavailableError(absl::StrCat("cannot reach ", settings_.endpoint, " (", response.status().message(),
                                               "); check the network and HF_ENDPOINT"));
  }
  if (response.ok() && response->status >= 400) return Refusal(*response);
  return response;
}

absl::Status Repository::Refusal(const HttpResponse& response) const {
  const std::string code = response.Header("x-error-code");
  const std::string reason = response.Header("x-error-message");
  const std::string answer = absl::StrCat("HTTP ", response.status, reason.empty() ? "" : ": ", absl::CEscape(reason));
  const char* use_token = settings_.token.empty() ? "set HF_TOKEN" : "check that the token in use may read it";
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(
        absl::StrCat("the model is gated; ask for access at ", settings_.endpoint, "/", id_, " and ", use_token));
  }
  if (code == "RevisionNotFound") return absl::NotFoundError("the hub has no such revision; check --revision");
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    return absl::UnavailableError(absl::StrCat(settings_.endpoint, " is failing (", answer, "); try again later"));
  }
  // The hub answers 401 alike for a model that is private and one that does not exist.
  return absl::NotFoundError(absl::StrCat("not found here or on the hub (", answer,
                                          "); check the name and --revision, and if the model is private, ",
                                          use_token));
}

absl::Status WithRetries(absl::FunctionRef<absl::Status()> attempt) {
  absl::Status status = attempt();
  for (const int pause_ms : {250, 1000, 3000}) {
    if (!absl::IsUnavailable(status)) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    status = attempt();
  }
  return status;
}

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace vlmc
