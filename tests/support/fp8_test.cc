#include "support/fp8.h"

#include <cmath>

#include "gtest/gtest.h"

namespace vlmc {
namespace {

TEST(Fp8, HasTheValuesOfE4M3FN) {
  EXPECT_EQ(FromFp8(0x7E), 448);
  EXPECT_EQ(FromFp8(0x38), 1);
  EXPECT_EQ(FromFp8(0xC0), -2);
  EXPECT_EQ(FromFp8(0x01), 0x1p-9F);
  EXPECT_TRUE(std::isnan(FromFp8(0x7F)));
  EXPECT_TRUE(std::isnan(FromFp8(0xFF)));
}

TEST(Fp8, RoundsToNearestEven) {
  for (uint8_t low = 0; low < 0x7E; ++low) {
    const uint8_t high = low + 1;
    const float middle = (FromFp8(low) + FromFp8(high)) / 2;
    EXPECT_EQ(ToFp8(FromFp8(low)), low);
    EXPECT_EQ(ToFp8(-FromFp8(high)), high | 0x80);
    EXPECT_EQ(ToFp8(std::nextafter(middle, 0.0F)), low);
    EXPECT_EQ(ToFp8(middle), low % 2 == 0 ? low : high);
    EXPECT_EQ(ToFp8(std::nextafter(middle, kFp8Max)), high);
  }
}

TEST(Fp8, SaturatesButKeepsNan) {
  EXPECT_EQ(ToFp8(480), 0x7E);
  EXPECT_EQ(ToFp8(-INFINITY), 0xFE);
  EXPECT_EQ(ToFp8(NAN), 0x7F);
}

}  // namespace
}  // namespace vlmc
