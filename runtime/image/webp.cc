#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "runtime/image/formats.h"
#include "runtime/image/orientation.h"
#include "runtime/image/pixels.h"

namespace vlmc::image {
namespace {

using Container = std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)>;

absl::StatusOr<Container> OpenContainer(Bytes file) {
  if (LittleEndian(file, 4, 4) > file.size() - 8) return Truncated("WebP");
  const WebPData data = {DataOf(file), file.size()};
  Container container(WebPDemux(&data), WebPDemuxDelete);
  if (container == nullptr) return Corrupt("WebP", "its chunks are malformed");
  return container;
}

absl::Status DecodeFrame(const WebPIterator& frame, WEBP_CSP_MODE mode, std::span<uint8_t> out, int stride) {
  WebPDecoderConfig config;
  if (WebPInitDecoderConfig(&config) == 0)
    return absl::InternalError("libwebp is not the version that we were built for");
  config.options.use_threads = ThreadsFor(int64_t{frame.width} * frame.height) > 1 ? 1 : 0;
  config.output.colorspace = mode;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {out.data(), stride, out.size()};
  if (WebPDecode(frame.fragment.bytes, frame.fragment.size, &config) != VP8_STATUS_OK) {
    return Corrupt("WebP", "its pixel data is malformed");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Header> MeasureWebp(Bytes file) {
  ASSIGN_OR_RETURN(const Container container, OpenContainer(file));
  Header header = {WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH),
                   WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT)};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(container.get(), "EXIF", 1, &exif) != 0) {
    header.orientation = ExifOrientation(std::as_bytes(std::span(exif.chunk.bytes, exif.chunk.size)));
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

absl::Status DecodeWebp(Bytes file, Image& image) {
  ASSIGN_OR_RETURN(const Container container, OpenContainer(file));
  WebPIterator frame;
  if (WebPDemuxGetFrame(container.get(), 1, &frame) == 0) return Corrupt("WebP", "it has no frame");
  const absl::Cleanup release = [&] { WebPDemuxReleaseIterator(&frame); };
  // An animation's frame may cover part of the canvas. The container has checked that it lies inside.
  if (ImageSize{frame.width, frame.height} != image.size) std::ranges::fill(image.rgb, kWhite);
  if (frame.has_alpha == 0) {
    const std::span<uint8_t> out(PixelAt(image, frame.x_offset, frame.y_offset), image.rgb.data() + image.rgb.size());
    return DecodeFrame(frame, MODE_RGB, out, image.size.width * 3);
  }
  const int stride = frame.width * 4;
  PixelBuffer rgba(int64_t{stride} * frame.height);
  RETURN_IF_ERROR(DecodeFrame(frame, MODE_RGBA, rgba, stride));
  for (int y = 0; y < frame.height; ++y) {
    PutOnWhite(&rgba[int64_t{stride} * y], frame.width, PixelAt(image, frame.x_offset, frame.y_offset + y));
  }
  return absl::OkStatus();
}

}  // namespace vlmc::image
