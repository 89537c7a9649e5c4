#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/loaded_model.h"

namespace vlmc {

struct ReplyOptions {
  std::optional<int> max_tokens;
  std::optional<int> cap;  // Unlike `max_tokens`, it may be more than fits.
  std::optional<float> temperature;
  std::optional<uint64_t> seed;
};

struct MediaFile {
  std::string path;
  Media::Kind kind;
};

absl::StatusOr<std::string> ReadPrompt(const std::string& path);
absl::StatusOr<std::vector<Media>> ReadMedia(std::span<const MediaFile> files, const VisualOptions& options);

// Streams the answer to stdout. The prompt goes through the chat template if the model has one, after `media`.
absl::Status AnswerPrompt(const LoadedModel& model, const std::string& prompt, const std::vector<Media>& media,
                          const ReplyOptions& options);

// Answers each line of stdin as the next turn of one conversation. The first begins with `media`.
absl::Status Chat(const LoadedModel& model, const std::vector<Media>& media, const ReplyOptions& options);

}  // namespace vlmc
