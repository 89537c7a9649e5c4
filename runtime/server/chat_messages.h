#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runtime/server/media_links.h"
#include "support/json.h"

namespace vlmc {

struct Conversation {
  Json messages;                 // As Prompter::EncodeChat takes them.
  std::vector<MediaLink> links;  // One for each image or video in them.
};

// Checks the API's `messages`. Images and videos start from `options`.
absl::StatusOr<Conversation> ReadMessages(Json messages, const VisualOptions& options);

}  // namespace vlmc
