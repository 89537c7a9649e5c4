// Uses libjpeg's own interface: TurboJPEG's cannot tell a harmless warning from one about lost pixels.

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <future>
#include <string>
#include <utility>
#include <vector>

// These need <cstdio> first, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include "absl/strings/strip.h"
#include "jerror.h"
#include "runtime/image/formats.h"
#include "runtime/image/jpeg_splitter.h"
#include "runtime/image/orientation.h"
#include "runtime/image/pixels.h"
#include "support/math.h"
#include "support/parallel.h"

namespace vlmc::image {
namespace {

// Encoders write 10 to 20. Each takes a pass over the whole image, however few bytes it has.
constexpr size_t kMaxScans = 100;
// In MCUs. A band also decodes a row on either side.
constexpr int kMinBandRows = 4;

constexpr uint8_t kStartOfScan = 0xDA;
constexpr size_t kFrameHeightOffset = 5;

bool IsSequentialFrame(uint8_t marker) { return marker == 0xC0 || marker == 0xC1; }
bool IsRestartMarker(uint8_t marker) { return (marker & 0xF8) == JPEG_RST0; }

class Reader {
 public:
  explicit Reader(Bytes file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { jpeg_destroy_decompress(&info); }

  // Runs calls to libjpeg. An error jumps out of them, so they must own nothing that has a destructor.
  absl::Status Try(absl::FunctionRef<void()> calls) {
    if (setjmp(failed_) != 0) return Failure();
    calls();
    return absl::OkStatus();
  }

  absl::Status ReadHeader() {
    return Try([&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, DataOf(file_), file_.size());
      jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info, TRUE);
      // One Huffman scan reports missing pixels by itself, so it can do without the marker at its end.
      needs_end_marker_ = jpeg_has_multiple_scans(&info) || info.arith_code;
    });
  }

  // Makes the first `count` restart intervals look empty, so that skipping their rows costs next to nothing.
  void DropIntervals(int64_t count) {
    jpeg_source_mgr& source = *info.src;
    const std::string_view scan = AsText(file_.last(source.bytes_in_buffer));
    for (size_t at = scan.find('\xFF'); count > 0 && at != scan.npos && at + 2 < scan.size();
         at = scan.find('\xFF', at + 1)) {
      if (!IsRestartMarker(scan[at + 1])) continue;
      empty_intervals_ += scan.substr(at, 2);
      after_empty_intervals_ = AsBytes(scan.substr(at + 2));
      --count;
    }
    if (after_empty_intervals_.empty()) return;
    ReadFrom(AsBytes(empty_intervals_));
    at_end_of_file_ = std::exchange(source.fill_input_buffer, Resume);
  }

  // If so, libjpeg now reads an end marker of its own.
  bool ran_out() const { return ran_out_; }

  jpeg_decompress_struct info = {};

 private:
  void ReadFrom(Bytes data) {
    info.src->next_input_byte = DataOf(data);
    info.src->bytes_in_buffer = data.size();
  }

  static boolean Resume(j_decompress_ptr info) {
    auto* reader = static_cast<Reader*>(info->client_data);
    reader->ReadFrom(reader->after_empty_intervals_);
    info->src->fill_input_buffer = reader->at_end_of_file_;
    return TRUE;
  }

  [[noreturn]] static void Fail(j_common_ptr common) {
    std::longjmp(static_cast<Reader*>(common->client_data)->failed_, 1);
  }

  static void Warn(j_common_ptr common, int) {
    auto* reader = static_cast<Reader*>(common->client_data);
    switch (common->err->msg_code) {
      case JWRN_JPEG_EOF:
        reader->ran_out_ = true;
        if (reader->needs_end_marker_) Fail(common);
        break;
      case JWRN_HIT_MARKER:
        if (reader->info.src->fill_input_buffer != Resume) Fail(common);
        break;
      case JWRN_ARITH_BAD_CODE:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
        Fail(common);
      default:
        break;
    }
  }

  absl::Status Failure() {
    if (ran_out_) return Truncated("JPEG");
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message);
    return Corrupt("JPEG", absl::StripPrefix(message, "Corrupt JPEG data: "));
  }

  Bytes file_;
  jpeg_error_mgr errors_ = {};
  std::jmp_buf failed_;
  bool needs_end_marker_ = true;
  bool ran_out_ = false;
  std::string empty_intervals_;
  Bytes after_empty_intervals_;
  boolean (*at_end_of_file_)(j_decompress_ptr) = nullptr;
};

// Where the markers are that `wanted` accepts, among those that start a segment.
std::vector<size_t> FindSegments(Bytes file, absl::FunctionRef<bool(uint8_t)> wanted) {
  const std::string_view text = AsText(file);
  std::vector<size_t> found;
  for (size_t at = text.find('\xFF', 2); at < text.size() - 3; at = text.find('\xFF', at + 1)) {
    const uint8_t marker = text[at + 1];
    if (marker == JPEG_EOI) break;
    if (wanted(marker)) found.push_back(at);
    const bool has_length = marker >= 0xC0 && marker != 0xFF && !IsRestartMarker(marker);
    if (has_length) at += 1 + BigEndian(file, at + 2, 2);
  }
  return found;
}

// Adobe's programs store each ink inverted, and mark their files.
void InksToRgb(const uint8_t* cmyk, int pixels, bool inverted, uint8_t* rgb) {
  const uint8_t flip = inverted ? 0 : 255;
  for (int pixel = 0; pixel < pixels; ++pixel, cmyk += 4, rgb += 3) {
    for (int channel = 0; channel < 3; ++channel)
      rgb[channel] = MultiplyFractions(cmyk[channel] ^ flip, cmyk[3] ^ flip);
  }
}

int McuHeight(const jpeg_decompress_struct& info) { return info.max_v_samp_factor * DCTSIZE; }

// Rows of pixels.
struct Band {
  int begin;
  int end;
};

// `reader` has read a header, and its file has the image's rows from `top` on.
absl::Status DecodeBand(Reader& reader, int top, Band band, Image& image) {
  jpeg_decompress_struct& info = reader.info;
  const bool has_inks = info.out_color_space == JCS_CMYK;
  if (!has_inks) info.out_color_space = JCS_RGB;
  RETURN_IF_ERROR(reader.Try([&] { jpeg_start_decompress(&info); }));
  // Chroma is interpolated, so a band needs the row of blocks above it too.
  const int64_t unused_block_rows = band.begin / McuHeight(info) - 1;
  if (unused_block_rows > 0 && info.restart_interval != 0) {
    reader.DropIntervals(unused_block_rows * info.MCUs_per_row / info.restart_interval);
  }
  PixelBuffer inks(has_inks ? image.size.width * 4 : 0);
  return reader.Try([&] {
    if (band.begin > top) jpeg_skip_scanlines(&info, band.begin - top);
    for (int y = band.begin; y < band.end; ++y) {
      uint8_t* row = has_inks ? inks.data() : PixelAt(image, 0, y);
      jpeg_read_scanlines(&info, &row, 1);
      if (has_inks) InksToRgb(row, image.size.width, info.saw_Adobe_marker, PixelAt(image, 0, y));
    }
  });
}

absl::Status DecodeBand(Bytes file, Band band, Image& image) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  return DecodeBand(reader, /*top=*/0, band, image);
}

// Makes each band a small file of its own, as soon as a first thread has found its end.
bool DecodeCutBands(Bytes file, const jpeg_decompress_struct& info, std::span<const Band> bands, Image& image) {
  const Bytes header = file.first(file.size() - info.src->bytes_in_buffer);
  const std::vector<size_t> frames = FindSegments(header, IsSequentialFrame);
  if (frames.size() != 1 || frames.front() + kFrameHeightOffset + 2 > header.size()) return false;
  std::optional<JpegSplitter> splitter = JpegSplitter::Create(info, file.subspan(header.size()));
  if (!splitter) return false;

  const int step = McuHeight(info);
  const int margin = step > DCTSIZE ? step : 0;  // Chroma is interpolated between rows.
  const auto widened = [&](Band band) {
    return Band{std::max(band.begin - margin, 0), std::min(band.end + margin, image.size.height)};
  };
  const auto end_row = [&](Band band) { return static_cast<int>(CeilDiv(widened(band).end, step)); };
  const auto decode = [&](Band band) {
    const auto [top, bottom] = widened(band);
    std::string part(AsText(header));
    part[frames.front() + kFrameHeightOffset] = static_cast<char>((bottom - top) >> 8);
    part[frames.front() + kFrameHeightOffset + 1] = static_cast<char>(bottom - top);
    splitter->AppendScan(top / step, end_row(band), part);
    Reader reader(AsBytes(part));
    const bool fits = reader.ReadHeader().ok() && reader.info.image_width == info.image_width &&
                      std::cmp_equal(reader.info.image_height, bottom - top);
    if (fits) splitter->CompleteTables(reader.info);
    return fits && DecodeBand(reader, top, band, image).ok();
  };

  std::vector<std::promise<bool>> found(bands.size());
  const auto work = [&](size_t task, int) {
    bool intact = true;
    if (task == 0) {
      for (size_t band = 0; band < bands.size(); ++band) {
        intact = intact && splitter->WalkTo(end_row(bands[band]));
        found[band].set_value(intact);
      }
    } else {
      intact = found[task - 1].get_future().get() && decode(bands[task - 1]);
    }
    return intact ? absl::OkStatus() : absl::DataLossError("");
  };
  return ParallelFor(bands.size() + 1, static_cast<int>(bands.size()), work).ok();
}

}  // namespace

absl::StatusOr<Header> MeasureJpeg(Bytes file) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  const jpeg_decompress_struct& info = reader.info;
  if (info.data_precision != 8) {
    return Invalid("the JPEG image has ", info.data_precision,
                   " bits a sample, and only 8 are supported; send it as PNG");
  }
  Header header = {info.image_width, info.image_height};
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const Bytes data = std::as_bytes(std::span(marker->data, marker->data_length));
    if (!AsText(data).starts_with(kExifPrefix)) continue;
    header.orientation = ExifOrientation(data);
    break;
  }
  return header;
}

bool DecodeJpegInBands(Bytes file, int threads, Image& image) {
  Reader reader(file);
  if (threads < 2 || !reader.ReadHeader().ok() || reader.ran_out()) return false;
  const jpeg_decompress_struct& info = reader.info;
  const bool is_lossless = info.Ss != 0;
  if (jpeg_has_multiple_scans(&reader.info) || is_lossless || info.arith_code) return false;

  const int step = McuHeight(info);
  const auto rows = static_cast<int>(CeilDiv(image.size.height, step));
  const int count = std::min(threads, rows / kMinBandRows);
  if (count < 2) return false;
  std::vector<Band> bands(count);
  for (int band = 0; band < count; ++band) {
    bands[band] = {rows * band / count * step, std::min(rows * (band + 1) / count * step, image.size.height)};
  }
  if (info.restart_interval == 0) return DecodeCutBands(file, info, bands, image);
  return ParallelFor(count, count, [&](size_t band, int) { return DecodeBand(file, bands[band], image); }).ok();
}

absl::Status DecodeJpeg(Bytes file, Image& image) {
  if (DecodeJpegInBands(file, ThreadsFor(image.size.pixels()), image)) return absl::OkStatus();
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  if (jpeg_has_multiple_scans(&reader.info)) {
    const size_t scans = FindSegments(file, [](uint8_t marker) { return marker == kStartOfScan; }).size();
    if (scans > kMaxScans) {
      return Invalid("the JPEG image has ", scans, " scans, and the limit is ", kMaxScans, "; save it again");
    }
  }
  return DecodeBand(reader, /*top=*/0, {0, image.size.height}, image);
}

}  // namespace vlmc::image
