#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "runtime/image/formats.h"
#include "runtime/image/pixels.h"

namespace vlmc::image {
namespace {

class Reader {
 public:
  explicit Reader(Bytes file) : rest_(file) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { DGifCloseFile(gif_, nullptr); }

  // Reads up to the first frame's pixels.
  absl::Status ReadHeader() {
    int error = 0;
    gif_ = DGifOpen(this, Read, &error);
    if (gif_ == nullptr) return Failure(error);
    while (true) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      const int result = DGifGetRecordType(gif_, &record);
      // Some encoders leave stray bytes between records.
      if (result == GIF_ERROR && gif_->Error == D_GIF_ERR_WRONG_RECORD) continue;
      RETURN_IF_ERROR(Check(result));
      if (record == IMAGE_DESC_RECORD_TYPE) return Check(DGifGetImageHeader(gif_));
      if (record == TERMINATE_RECORD_TYPE) return Corrupt("GIF", "it has no frame");
      RETURN_IF_ERROR(ReadExtension());
    }
  }

  // The screen grows to hold a frame that sticks out of it.
  Header header() const {
    const GifImageDesc& frame = gif_->Image;
    return {std::max(gif_->SWidth, frame.Left + frame.Width), std::max(gif_->SHeight, frame.Top + frame.Height)};
  }

  absl::Status ReadPixels(Image& image) {
    struct Pass {
      int first_row;
      int step;
    };
    static constexpr Pass kInterlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
    static constexpr Pass kPlain[] = {{0, 1}};
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width == 0 || frame.Height == 0) return Corrupt("GIF", "its first frame is empty");
    if (ImageSize{frame.Width, frame.Height} != image.size) std::ranges::fill(image.rgb, kWhite);
    const Palette palette = FramePalette();
    PixelBuffer indices(frame.Width);
    for (const Pass& pass : frame.Interlace ? std::span<const Pass>(kInterlaced) : kPlain) {
      for (int y = pass.first_row; y < frame.Height; y += pass.step) {
        RETURN_IF_ERROR(Check(DGifGetLine(gif_, indices.data(), frame.Width)));
        LookUpColors(indices.data(), frame.Width, palette, PixelAt(image, frame.Left, frame.Top + y));
      }
    }
    return absl::OkStatus();
  }

 private:
  static int Read(GifFileType* gif, GifByteType* out, int wanted) {
    Reader& reader = *static_cast<Reader*>(gif->UserData);
    const int count = std::min<int64_t>(wanted, std::ssize(reader.rest_));
    reader.ran_out_ |= count < wanted;
    std::memcpy(out, reader.rest_.data(), count);
    reader.rest_ = reader.rest_.subspan(count);
    return count;
  }

  absl::Status Failure(int error) const {
    if (ran_out_) return Truncated("GIF");
    return Corrupt("GIF", absl::NullSafeStringView(GifErrorString(error)));
  }
  absl::Status Check(int result) const { return result == GIF_OK ? absl::OkStatus() : Failure(gif_->Error); }

  absl::Status ReadExtension() {
    int code = 0;
    GifByteType* block = nullptr;  // Its length, then its bytes.
    RETURN_IF_ERROR(Check(DGifGetExtension(gif_, &code, &block)));
    GraphicsControlBlock control;
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) RETURN_IF_ERROR(Check(DGifGetExtensionNext(gif_, &block)));
    return absl::OkStatus();
  }

  // Without a colour table, an index is a level of grey.
  Palette FramePalette() const {
    const ColorMapObject* table = gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    Palette palette = {};
    for (int index = 0; index < std::ssize(palette); ++index) {
      if (index == transparent_) {
        palette[index].fill(kWhite);
      } else if (table == nullptr) {
        palette[index].fill(index);
      } else if (index < table->ColorCount) {
        palette[index] = {table->Colors[index].Red, table->Colors[index].Green, table->Colors[index].Blue};
      }
    }
    return palette;
  }

  Bytes rest_;
  GifFileType* gif_ = nullptr;
  int transparent_ = NO_TRANSPARENT_COLOR;
  bool ran_out_ = false;
};

}  // namespace

absl::StatusOr<Header> MeasureGif(Bytes file) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  return reader.header();
}

absl::Status DecodeGif(Bytes file, Image& image) {
  Reader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader());
  return reader.ReadPixels(image);
}

}  // namespace vlmc::image
