#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "runtime/image/formats.h"
#include "runtime/image/pixels.h"

namespace vlmc::image {
namespace {

int Between(std::mt19937& random, int least, int most) { return std::uniform_int_distribution(least, most)(random); }

// Any sampling, quality and tables, of a slope with some noise. It is too small for DecodeJpeg to use threads.
std::string RandomJpeg(std::mt19937& random, bool restarts = false) {
  jpeg_compress_struct info = {};
  jpeg_error_mgr errors = {};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = Between(random, 1, 70);
  info.image_height = Between(random, 256, 500);
  info.input_components = std::array{1, 3, 3, 3, 4}[Between(random, 0, 4)];
  info.in_color_space = info.input_components == 1 ? JCS_GRAYSCALE : info.input_components == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, std::array{5, 50, 90, 100}[Between(random, 0, 3)], Between(random, 0, 1));
  info.optimize_coding = Between(random, 0, 1);
  info.restart_interval = restarts ? Between(random, 1, 20) : 0;
  if (info.input_components > 1) {
    const int across = Between(random, 0, 2);
    info.comp_info[0].h_samp_factor = 1 << across;
    info.comp_info[0].v_samp_factor = 1 << Between(random, 0, 2 - across);
  }
  jpeg_start_compress(&info, TRUE);
  const int noise = std::array{1, 8, 256}[Between(random, 0, 2)];
  std::vector<uint8_t> row(size_t{info.image_width} * info.input_components);
  while (info.next_scanline < info.image_height) {
    for (size_t at = 0; at < row.size(); ++at) {
      row[at] = info.next_scanline / (2 + at % info.input_components) + random() % noise;
    }
    uint8_t* start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<const char*>(data), size);
  std::free(data);
  return file;
}

// Whether bands took the file. If they did, they must give what one decoder gives.
bool CheckBands(const std::string& file, int threads) {
  const absl::StatusOr<ImageSize> size = MeasureImage(AsBytes(file));
  if (!size.ok() || size->pixels() > 100'000) return false;
  Image banded = Uninitialized(*size);
  if (!DecodeJpegInBands(AsBytes(file), threads, banded)) return false;
  const absl::StatusOr<Image> whole = DecodeImage(AsBytes(file));
  EXPECT_TRUE(whole.ok() &&
              AsText(std::as_bytes(std::span(whole->rgb))) == AsText(std::as_bytes(std::span(banded.rgb))))
      << whole.status();
  return true;
}

TEST(JpegBandsTest, AnyNumberOfBandsGivesTheSamePixels) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const std::string file = RandomJpeg(random, /*restarts=*/round % 5 == 0);
    EXPECT_TRUE(CheckBands(file, Between(random, 2, 16)));
  }
}

TEST(JpegBandsTest, ADamagedFileIsReadTheSameOrLeftToOneDecoder) {
  std::mt19937 random(2);
  int taken = 0;
  int left = 0;
  for (int round = 0; round < 50; ++round) {
    const std::string intact = RandomJpeg(random);
    for (int damage = 0; damage < 20; ++damage) {
      SCOPED_TRACE(testing::Message() << round << " " << damage);
      std::string file = intact;
      // Half of the damage is to the tables.
      const int at = Between(random, 0, std::min(static_cast<int>(file.size()) - 1, damage % 2 == 0 ? 620 : INT_MAX));
      damage < 2 ? file.resize(at) : static_cast<void>(file[at] = static_cast<char>(random()));
      ++(CheckBands(file, 8) ? taken : left);
    }
  }
  EXPECT_GT(taken, 100);
  EXPECT_GT(left, 100);
}

}  // namespace
}  // namespace vlmc::image
