// Resamples across, then down, in Pillow's integer arithmetic. In both passes a 32-bit lane holds two neighbouring
// samples of one channel, and all lanes share the weights: going down, lanes are places in a row; going across, they
// are rows. A thread makes a band of the output, and keeps the few rows between the passes in a ring.

#include <algorithm>
#include <array>
#include <vector>

#include "hwy/aligned_allocator.h"
#include "runtime/image/image.h"
#include "runtime/image/pixels.h"
#include "runtime/image/resize_weights.h"
#include "support/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/image/resize.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::image::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int16_t> kHalves;
constexpr hn::ScalableTag<uint16_t> kUnsignedHalves;
constexpr hn::ScalableTag<int32_t> kWords;
constexpr hn::ScalableTag<int64_t> kDoubleWords;
constexpr hn::Full128<uint8_t> kBlock;
using Words = hn::Vec<decltype(kWords)>;
using FourVectors = std::array<Words, 4>;
constexpr int kLanes = hn::MaxLanes(kWords);
constexpr int kVectorBytes = kLanes * 4;
// Going across, this many pixels fill three 16-byte blocks.
constexpr int kGroupPixels = 16;
static_assert(kGroupPixels * 3 <= kPixelBufferSlack);

class Sum {
 public:
  HWY_INLINE Sum() : low_(hn::Set(kWords, 1 << (kWeightBits - 1))), high_(hn::Zero(kWords)) {}

  HWY_INLINE void Add(Words samples, const WeightPair& weights) {
    low_ = hn::Add(low_, Products(samples, weights.low));
    high_ = hn::Add(high_, Products(samples, weights.high));
  }

  // The rounded and clamped result, as byte `kByte` of each lane.
  template <int kByte>
  HWY_INLINE Words AsByte() const {
    const Words total = hn::Add(low_, hn::ShiftLeft<kLowWeightBits>(high_));
    return hn::ShiftLeft<kByte * 8>(
        hn::Clamp(hn::ShiftRight<kWeightBits>(total), hn::Zero(kWords), hn::Set(kWords, 255)));
  }

 private:
  static HWY_INLINE Words Products(Words samples, const std::array<int16_t, 2>& weights) {
    const Words both = hn::Set(kWords, hwy::BitCastScalar<int32_t>(weights));
    return hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kHalves, samples), hn::BitCast(kHalves, both));
  }

  Words low_;
  Words high_;
};

HWY_INLINE Words Pack(const Sum& a, const Sum& b, const Sum& c, const Sum& d) {
  return hn::Or(hn::Or3(a.AsByte<0>(), b.AsByte<1>(), c.AsByte<2>()), d.AsByte<3>());
}

// Pairs each of the four bytes in a lane of `first` with the same byte of `second`.
HWY_INLINE FourVectors PairBytes(Words first, Words second) {
  const auto join = [](Words low, Words high) HWY_ATTR {
    return hn::OddEven(hn::BitCast(kUnsignedHalves, high), hn::BitCast(kUnsignedHalves, low));
  };
  const auto front = join(first, hn::ShiftLeft<16>(second));
  const auto back = join(hn::ShiftRight<16>(first), second);
  const auto low_byte = hn::Set(kUnsignedHalves, 255);
  return {hn::BitCast(kWords, hn::And(front, low_byte)), hn::BitCast(kWords, hn::ShiftRight<8>(front)),
          hn::BitCast(kWords, hn::And(back, low_byte)), hn::BitCast(kWords, hn::ShiftRight<8>(back))};
}

// Pairs byte `kFirst` of each lane of `first` with byte `kSecond` of `second`.
template <int kFirst, int kSecond>
HWY_INLINE Words PairOf(Words first, Words second) {
  Words moved;
  if constexpr (kSecond == 3) {
    moved = hn::ShiftRight<8>(second);
  } else {
    moved = hn::ShiftLeft<16 - kSecond * 8>(second);
  }
  return hn::OrAnd(hn::And(hn::ShiftRight<kFirst * 8>(first), hn::Set(kWords, 0xFF)), moved, hn::Set(kWords, 0xFF0000));
}

// Transposes the 4 x 4 words in each 16-byte block.
HWY_INLINE FourVectors Transpose(const FourVectors& in) {
  const auto ab_low = hn::BitCast(kDoubleWords, hn::InterleaveLower(kWords, in[0], in[1]));
  const auto ab_high = hn::BitCast(kDoubleWords, hn::InterleaveUpper(kWords, in[0], in[1]));
  const auto cd_low = hn::BitCast(kDoubleWords, hn::InterleaveLower(kWords, in[2], in[3]));
  const auto cd_high = hn::BitCast(kDoubleWords, hn::InterleaveUpper(kWords, in[2], in[3]));
  return {hn::BitCast(kWords, hn::InterleaveLower(kDoubleWords, ab_low, cd_low)),
          hn::BitCast(kWords, hn::InterleaveUpper(kDoubleWords, ab_low, cd_low)),
          hn::BitCast(kWords, hn::InterleaveLower(kDoubleWords, ab_high, cd_high)),
          hn::BitCast(kWords, hn::InterleaveUpper(kDoubleWords, ab_high, cd_high))};
}

// Block b of the vector is 16 bytes of row 4b.
template <int kIndex = kLanes / 4 - 1>
HWY_INLINE Words LoadBlocks(const uint8_t* const* rows, int offset) {
  const auto block = hn::LoadU(kBlock, rows[kIndex * 4] + offset);
  if constexpr (kIndex == 0) {
    return hn::ResizeBitCast(kWords, block);
  } else {
    return hn::InsertBlock<kIndex>(LoadBlocks<kIndex - 1>(rows, offset), hn::BitCast(hn::Full128<int32_t>(), block));
  }
}

template <int kIndex = kLanes / 4 - 1>
HWY_INLINE void StoreBlocks(Words blocks, uint8_t* to, int64_t stride) {
  hn::StoreU(hn::BitCast(kBlock, hn::ExtractBlock<kIndex>(blocks)), kBlock, to + kIndex * 4 * stride);
  if constexpr (kIndex > 0) StoreBlocks<kIndex - 1>(blocks, to, stride);
}

// Turns kLanes rows into a red, a green and a blue vector for each pair of columns.
void PairColumns(const uint8_t* const* rows, int width, int32_t* HWY_RESTRICT pairs) {
  for (int x = 0; x < width; x += kGroupPixels) {
    Words words[12];
#pragma GCC unroll 16
    for (int block = 0; block < 3; ++block) {
      FourVectors loaded;
#pragma GCC unroll 16
      for (int row = 0; row < 4; ++row) loaded[row] = LoadBlocks(rows + row, x * 3 + block * 16);
      std::ranges::copy(Transpose(loaded), words + block * 4);
    }
#pragma GCC unroll 16
    for (int word = 0; word < 12; word += 3, pairs += 6 * kLanes) {
      const Words rgbr = words[word];
      const Words gbrg = words[word + 1];
      const Words brgb = words[word + 2];
      hn::Store(PairOf<0, 3>(rgbr, rgbr), kWords, pairs);
      hn::Store(PairOf<1, 0>(rgbr, gbrg), kWords, pairs + kLanes);
      hn::Store(PairOf<2, 1>(rgbr, gbrg), kWords, pairs + 2 * kLanes);
      hn::Store(PairOf<2, 1>(gbrg, brgb), kWords, pairs + 3 * kLanes);
      hn::Store(PairOf<3, 2>(gbrg, brgb), kWords, pairs + 4 * kLanes);
      hn::Store(PairOf<0, 3>(brgb, brgb), kWords, pairs + 5 * kLanes);
    }
  }
}

HWY_INLINE std::array<Sum, 3> MixColumns(const int32_t* pairs, const AxisWeights& across, int x) {
  std::array sums = {Sum(), Sum(), Sum()};
  pairs += across.first_input(x) / 2 * 3 * kLanes;
  for (const WeightPair& weights : across.pairs(x)) {
#pragma GCC unroll 16
    for (int channel = 0; channel < 3; ++channel, pairs += kLanes) sums[channel].Add(hn::Load(kWords, pairs), weights);
  }
  return sums;
}

// Writes kLanes rows, in whole groups of pixels.
void ResampleAcross(const int32_t* pairs, const AxisWeights& across, int width, uint8_t* HWY_RESTRICT out,
                    int64_t stride) {
  for (int x = 0; x < width; x += kGroupPixels) {
    Words words[12];
    for (int quad = 0; quad < 4; ++quad) {
      const auto mix = [&](int pixel)
                           HWY_ATTR { return MixColumns(pairs, across, std::min(x + quad * 4 + pixel, width - 1)); };
      const auto a = mix(0);
      const auto b = mix(1);
      words[quad * 3] = Pack(a[0], a[1], a[2], b[0]);
      const auto c = mix(2);
      words[quad * 3 + 1] = Pack(b[1], b[2], c[0], c[1]);
      const auto d = mix(3);
      words[quad * 3 + 2] = Pack(c[2], d[0], d[1], d[2]);
    }
#pragma GCC unroll 16
    for (int block = 0; block < 3; ++block) {
      const Words* four = words + block * 4;
      const FourVectors rows = Transpose({four[0], four[1], four[2], four[3]});
#pragma GCC unroll 16
      for (int row = 0; row < 4; ++row) StoreBlocks(rows[row], out + row * stride + x * 3 + block * 16, stride);
    }
  }
}

void ResampleDown(const uint8_t* const* rows, std::span<const WeightPair> pairs, int bytes, uint8_t* HWY_RESTRICT out) {
  for (int at = 0; at < bytes; at += kVectorBytes) {
    Sum sums[4];
    for (size_t pair = 0; pair < pairs.size(); ++pair) {
      const FourVectors samples = PairBytes(hn::BitCast(kWords, hn::Load(kBytes, rows[pair * 2] + at)),
                                            hn::BitCast(kWords, hn::Load(kBytes, rows[pair * 2 + 1] + at)));
#pragma GCC unroll 16
      for (int byte = 0; byte < 4; ++byte) sums[byte].Add(samples[byte], pairs[pair]);
    }
    const auto result = hn::BitCast(kBytes, Pack(sums[0], sums[1], sums[2], sums[3]));
    at + kVectorBytes <= bytes ? hn::StoreU(result, kBytes, out + at)
                               : hn::StoreN(result, kBytes, out + at, bytes - at);
  }
}

void ResampleBand(const Image& input, const AxisWeights& across, const AxisWeights& down, int begin, int end,
                  Image& output) {
  const int width = output.size.width;
  const auto pairs = hwy::AllocateAligned<int32_t>(RoundUp(input.size.width, kGroupPixels) / 2 * 3 * kLanes);
  // An odd number of cache lines, so that rows do not compete for the same sets.
  const int64_t stride = (CeilDiv(RoundUp(width, kGroupPixels) * 3, 64) | 1) * 64;
  const int64_t ring_rows = RoundUp(down.max_inputs(), kLanes) + kLanes;
  const auto ring = hwy::AllocateAligned<uint8_t>(ring_rows * stride);
  const int top = down.first_input(begin);
  const auto ring_row = [&](int y) { return ring.get() + (y - top) % ring_rows * stride; };

  std::vector<const uint8_t*> rows(std::max(down.max_inputs(), kLanes));
  int next = top;
  for (int y = begin; y < end; ++y) {
    const int first = down.first_input(y);
    const int count = down.pairs(y).size() * 2;
    for (; next < first + count; next += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane)
        rows[lane] = PixelAt(input, 0, std::min(next + lane, input.size.height - 1));
      PairColumns(rows.data(), input.size.width, pairs.get());
      ResampleAcross(pairs.get(), across, width, ring_row(next), stride);
    }
    for (int index = 0; index < count; ++index) rows[index] = ring_row(first + index);
    ResampleDown(rows.data(), down.pairs(y), width * 3, PixelAt(output, 0, y));
  }
}

}  // namespace
}  // namespace vlmc::image::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc {
namespace image {
namespace {

HWY_EXPORT(ResampleBand);

Image Resample(const Image& input, ImageSize size, Filter filter) {
  if (size == input.size) return input;
  const AxisWeights across(input.size.width, size.width, filter, /*alignment=*/2);
  const AxisWeights down(input.size.height, size.height, filter, /*alignment=*/1);
  const ImageInWork counted;
  Image output = Uninitialized(size);
  ForBands(size.height, ThreadsFor(std::max(input.size.pixels(), size.pixels())),
           [&](int begin, int end) { HWY_DYNAMIC_DISPATCH(ResampleBand)(input, across, down, begin, end, output); });
  return output;
}

}  // namespace
}  // namespace image

Image Resize(const Image& image, ImageSize size, Filter filter) {
  // Pillow shortens a very tall image before it changes the width, which rounds differently.
  if (image.size.height > image.size.width * 100 && size.height < image.size.height) {
    return image::Resample(image::Resample(image, {image.size.width, size.height}, filter), size, filter);
  }
  return image::Resample(image, size, filter);
}

}  // namespace vlmc
#endif
