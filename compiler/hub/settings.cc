#include "compiler/hub/settings.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "support/environment.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = Variable(names).value_or(otherwise);
  return value.starts_with("~/") ? Variable({"HOME"}).value_or(".") + value.substr(1) : value;
}

int TimeoutVariable(const char* name) {
  constexpr int kDefaultSeconds = 10;
  constexpr int64_t kMostSeconds = 3600;
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(Variable({name}).value_or(""), &seconds) || seconds <= 0) return kDefaultSeconds;
  return static_cast<int>(std::min(seconds, kMostSeconds));
}

}  // namespace

absl::StatusOr<HubSettings> HubSettings::FromEnvironment() {
  HubSettings settings;
  settings.endpoint = Variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    return Invalid("HF_ENDPOINT: expected a URL that starts with https:// or http://");
  }

  const fs::path home = PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  settings.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");

  settings.token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  if (settings.token.empty()) settings.token = ReadFile(PathVariable({"HF_TOKEN_PATH"}, home / "token")).value_or("");
  absl::StripAsciiWhitespace(&settings.token);
  if (!std::ranges::all_of(settings.token, absl::ascii_isgraph)) {
    return Invalid("the hub token has a space or a control character in it; check HF_TOKEN or the token file");
  }

  const std::string offline = absl::AsciiStrToUpper(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  settings.offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE";
  settings.metadata_timeout_seconds = TimeoutVariable("HF_HUB_ETAG_TIMEOUT");
  settings.download_timeout_seconds = TimeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT");
  return settings;
}

}  // namespace vlmc
