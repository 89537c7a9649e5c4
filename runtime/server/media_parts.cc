#include "runtime/server/media_parts.h"

#include <utility>

#include "runtime/server/json_body.h"

namespace vlmc {
namespace {

void ReadOptions(FieldReader& fields, VisualOptions& options) {
  std::optional<int64_t> min_pixels;
  std::optional<int64_t> max_pixels;
  fields.Read("min_pixels", min_pixels);
  fields.Read("max_pixels", max_pixels);
  fields.Read("total_pixels", options.total_pixels);
  fields.Read("fps", options.fps);
  fields.Read("max_frames", options.max_frames);
  // An inherited limit gives way to a new one that crosses it.
  if (min_pixels && options.max_pixels < min_pixels) options.max_pixels.reset();
  if (max_pixels && options.min_pixels > max_pixels) options.min_pixels = max_pixels;
  if (min_pixels) options.min_pixels = min_pixels;
  if (max_pixels) options.max_pixels = max_pixels;
}

absl::Status ReadUrls(Json urls, bool is_video, MediaLink& link) {
  if (is_video) link.media.kind = urls.is_array() ? Media::Kind::kFrames : Media::Kind::kVideoFile;
  if (link.media.kind != Media::Kind::kFrames) urls = Json::array({std::move(urls)});
  if (urls.empty()) return Invalid("must list at least one frame");
  for (Json& url : urls) {
    if (!url.is_string()) return Mismatch(is_video ? "a URL, or a list of the URLs of frames" : "a URL", url);
    link.urls.push_back(std::move(url.get_ref<std::string&>()));
  }
  return absl::OkStatus();
}

// Takes {"url": ..., "detail": ...}, or the URL alone.
absl::Status ReadSource(Json source, bool is_video, MediaLink& link) {
  if (!source.is_object()) return ReadUrls(std::move(source), is_video, link);
  FieldReader fields(std::move(source));
  RETURN_IF_ERROR(InContext("url", ReadUrls(fields.Take("url"), is_video, link)));
  const Json detail = fields.Take("detail");
  if (!detail.is_null() && detail != "auto" && detail != "low" && detail != "high" && detail != "original") {
    return InContext("detail", Mismatch("auto, low, high or original", detail));
  }
  link.media.options.low_detail = detail == "low";
  ReadOptions(fields, link.media.options);
  return fields.Finish();
}

}  // namespace

absl::StatusOr<VisualOptions> ReadProcessorKwargs(Json kwargs, VisualOptions options) {
  if (kwargs.is_null()) return options;
  if (!kwargs.is_object()) return Mismatch("an object", kwargs);
  FieldReader fields(std::move(kwargs));
  ReadOptions(fields, options);
  RETURN_IF_ERROR(fields.Finish());
  return options;
}

absl::StatusOr<MediaLink> ReadMediaPart(Json part, const std::string& field, const VisualOptions& options) {
  FieldReader fields(std::move(part));
  const auto type = fields.Take("type").get<std::string>();
  MediaLink link = {.media = {.name = absl::StrCat(field, ".", type), .options = options}};
  // Qwen's own API has the options here. The other two are hints for caches.
  ReadOptions(fields, link.media.options);
  fields.Take("uuid");
  fields.Take("cache_control");
  RETURN_IF_ERROR(InField(link.media.name, ReadSource(fields.Take(type), type == "video_url", link)));
  RETURN_IF_ERROR(InField(field, fields.Finish()));
  return link;
}

}  // namespace vlmc
