// Reads the lengths of a JPEG's Huffman codes, which is several times quicker than reading what they mean.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace vlmc::image {

// Reads bits from the highest down. It loads up to 16 bytes past its position.
class BitReader {
 public:
  BitReader(const uint8_t* data, int64_t position) : data_(data), next_(data + position / 8) {
    Skip(static_cast<int>(position % 8));
  }

  int64_t position() const { return (next_ - data_) * 8 - count_; }
  // From 1 to 24 bits.
  uint32_t Peek(int bits) const { return buffer_ >> (64 - bits); }
  // Up to 32. Filling the buffer first keeps that off the path from one code to the next.
  void Skip(int bits) {
    static_assert(std::endian::native == std::endian::little);
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    buffer_ = (buffer_ | __builtin_bswap64(word) >> count_) << bits;
    next_ += (63 - count_) >> 3;
    count_ = (count_ | 56) - bits;
  }

 private:
  const uint8_t* data_;
  const uint8_t* next_;
  uint64_t buffer_ = 0;
  int count_ = 0;
};

class HuffmanCodes {
 public:
  static constexpr int kMaxLength = 16;

  struct Code {
    uint16_t bits = 0;  // From the highest down.
    uint8_t length = 0;
    uint8_t symbol = 0;
  };

  // Nothing if the table has more codes than there is room for.
  static std::optional<HuffmanCodes> Create(const JHUFF_TBL& table);

  // Its length is 0 if there is none.
  Code CodeOf(int symbol) const;

  // A block is a DC difference and then its AC coefficients. These fail on what is not a code.
  std::optional<int> ReadDifference(BitReader& reader) const {
    const Code code = CodeAt(reader.Peek(kMaxLength));
    if (code.length == 0 || code.symbol > kMaxDifferenceBits) return std::nullopt;
    reader.Skip(code.length);
    const auto value = static_cast<int>(reader.Peek(kMaxLength) >> (kMaxLength - code.symbol));
    reader.Skip(code.symbol);
    const int range = 1 << code.symbol;
    return 2 * value < range ? value - range + 1 : value;
  }

  bool SkipCoefficients(BitReader& reader) const {
    for (int place = 1; place < DCTSIZE2;) {
      Stride stride = strides_[reader.Peek(kWindowBits)];
      // A full block has no code for its end, so the stride may reach into the next one.
      if (place + stride.places_before_last >= DCTSIZE2) [[unlikely]] {
        const Code code = CodeAt(reader.Peek(kMaxLength));
        if (code.length == 0) return false;
        stride = StrideOver(code);
      }
      reader.Skip(stride.bits);
      place += stride.places;
    }
    return true;
  }

 private:
  static constexpr int kMaxDifferenceBits = 11;
  static constexpr int kWindowBits = 11;

  // Passes all the AC codes that lie in a window of bits.
  struct alignas(4) Stride {
    uint8_t bits = 0;
    uint8_t places = 0;
    uint8_t places_before_last = DCTSIZE2;
  };

  static Stride StrideOver(Code code) {
    const int zeros = code.symbol >> 4;
    const int value_bits = code.symbol & 15;
    const bool ends_block = value_bits == 0 && zeros != 15;
    return {.bits = static_cast<uint8_t>(code.length + value_bits),
            .places = static_cast<uint8_t>(ends_block ? DCTSIZE2 : zeros + 1)};
  }

  // The code that 16 bits start with.
  Code CodeAt(uint32_t bits) const {
    const Code code = short_codes_[bits >> (kMaxLength - kWindowBits)];
    return code.length > 0 ? code : LongCodeAt(bits);
  }
  Code LongCodeAt(uint32_t bits) const;
  Stride StrideAt(uint32_t window) const;

  std::vector<Code> codes_;  // Ascending.
  std::array<Code, 1 << kWindowBits> short_codes_;
  std::array<Stride, 1 << kWindowBits> strides_;
};

}  // namespace vlmc::image
