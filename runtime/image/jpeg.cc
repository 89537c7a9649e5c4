// Uses libjpeg's own interface: TurboJPEG's cannot tell a harmless warning from one about lost pixels.

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <string>
#include <utility>

// These need <cstdio> first, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include "absl/strings/strip.h"
#include "jerror.h"
#include "runtime/image/formats.h"
#include "runtime/image/orientation.h"
#include "runtime/image/pixels.h"
#include "support/parallel.h"

namespace vlmc::image {
namespace {

// Encoders write 10 to 20. Each takes a pass over the whole image, however few bytes it has.
constexpr int kMaxScans = 100;

constexpr uint8_t kStartOfScan = 0xDA;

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

int CountScans(Bytes file) {
  const std::string_view text = AsText(file);
  int scans = 0;
  for (size_t at = text.find('\xFF', 2); at < text.size() - 3; at = text.find('\xFF', at + 1)) {
    const uint8_t marker = text[at + 1];
    if (marker == JPEG_EOI) break;
    const bool has_length = marker >= 0xC0 && marker != 0xFF && !IsRestartMarker(marker);
    if (has_length) at += 1 + BigEndian(file, at + 2, 2);
    scans += marker == kStartOfScan ? 1 : 0;
  }
  return scans;
}

// Adobe's programs store each ink inverted, and mark their files.
void InksToRgb(const uint8_t* cmyk, int pixels, bool inverted, uint8_t* rgb) {
  const uint8_t flip = inverted ? 0 : 255;
  for (int pixel = 0; pixel < pixels; ++pixel, cmyk += 4, rgb += 3) {
    for (int channel = 0; channel < 3; ++channel)
      rgb[channel] = MultiplyFractions(cmyk[channel] ^ flip, cmyk[3] ^ flip);
  }
}

// A decoder for each thread skips to its own band of rows. Without restart markers it must still read the codes of the
// rows before, so later bands are thinner, and more than a few threads gain nothing.
class Bands {
 public:
  Bands(const jpeg_decompress_struct& info, bool has_one_scan)
      : height_(info.image_height), block_height_(info.max_v_samp_factor * DCTSIZE) {
    // The time to skip a row, as a part of the time to decode it.
    constexpr double kSkipCost = 0.6;
    constexpr int kMaxSkippingThreads = 3;
    const bool is_lossless = info.Ss != 0;
    if (!has_one_scan || is_lossless || info.arith_code) return;
    count_ = ThreadsFor(int64_t{info.image_width} * height_);
    if (info.restart_interval != 0) return;
    count_ = std::min(count_, kMaxSkippingThreads);
    thinning_ = 1 - kSkipCost;
  }

  int count() const { return count_; }

  int FirstRow(int band) const {
    if (band == count_) return height_;
    const double part =
        thinning_ == 1 ? 1.0 * band / count_ : (1 - std::pow(thinning_, band)) / (1 - std::pow(thinning_, count_));
    return static_cast<int>(part * height_) / block_height_ * block_height_;
  }

 private:
  int height_;
  int block_height_;
  int count_ = 1;
  double thinning_ = 1;
};

absl::Status DecodeRows(Bytes file, int begin, int end, Image& image) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  jpeg_decompress_struct& info = reader.info;
  const bool has_inks = info.out_color_space == JCS_CMYK;
  if (!has_inks) info.out_color_space = JCS_RGB;
  RETURN_IF_ERROR(reader.Try([&] { jpeg_start_decompress(&info); }));
  // Chroma is interpolated, so a band needs the row of blocks above it too.
  const int64_t unused_block_rows = begin / (info.max_v_samp_factor * DCTSIZE) - 1;
  if (unused_block_rows > 0 && info.restart_interval != 0) {
    reader.DropIntervals(unused_block_rows * info.MCUs_per_row / info.restart_interval);
  }
  PixelBuffer inks(has_inks ? image.size.width * 4 : 0);
  return reader.Try([&] {
    if (begin > 0) jpeg_skip_scanlines(&info, begin);
    for (int y = begin; y < end; ++y) {
      uint8_t* row = has_inks ? inks.data() : PixelAt(image, 0, y);
      jpeg_read_scanlines(&info, &row, 1);
      if (has_inks) InksToRgb(row, image.size.width, info.saw_Adobe_marker, PixelAt(image, 0, y));
    }
  });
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

absl::Status DecodeJpeg(Bytes file, Image& image) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  const bool has_one_scan = !jpeg_has_multiple_scans(&reader.info);
  if (const int scans = has_one_scan ? 1 : CountScans(file); scans > kMaxScans) {
    return Invalid("the JPEG image has ", scans, " scans, and the limit is ", kMaxScans, "; save it again");
  }
  const Bands bands(reader.info, has_one_scan);
  return ParallelFor(bands.count(), bands.count(), [&](size_t band, int) {
    return DecodeRows(file, bands.FirstRow(band), bands.FirstRow(band + 1), image);
  });
}

}  // namespace vlmc::image
