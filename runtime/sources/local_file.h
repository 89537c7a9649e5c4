#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/sources/media_source.h"
#include "runtime/sources/url.h"

namespace vlmc {

// Reads the regular file that a file: URL names, if both the name and the file lie under the policy's folder.
absl::StatusOr<std::string> ReadLocalFile(const Url& url, const MediaPolicy& policy);

}  // namespace vlmc
