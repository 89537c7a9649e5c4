#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/server/media_links.h"
#include "runtime/vision/visual.h"
#include "support/json.h"

namespace vlmc {

// Applies `mm_processor_kwargs`, which may be null, on top of `options`.
absl::StatusOr<VisualOptions> ReadProcessorKwargs(Json kwargs, VisualOptions options);

// Reads a message's part whose `type` is image_url or video_url. `field` is where it is in the request.
absl::StatusOr<MediaLink> ReadMediaPart(Json part, const std::string& field, const VisualOptions& options);

}  // namespace vlmc
