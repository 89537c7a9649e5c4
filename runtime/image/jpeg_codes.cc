#include "runtime/image/jpeg_codes.h"

#include <algorithm>
#include <iterator>

namespace vlmc::image {

std::optional<HuffmanCodes> HuffmanCodes::Create(const JHUFF_TBL& table) {
  HuffmanCodes made;
  uint32_t next = 0;
  for (uint8_t length = 1; length <= kMaxLength; ++length) {
    for (int index = 0; index < table.bits[length]; ++index) {
      const uint32_t end = next + (1U << (kMaxLength - length));
      // No code is all ones.
      if (end >= 1U << kMaxLength || made.codes_.size() == std::size(table.huffval)) return std::nullopt;
      const Code code = {
          .bits = static_cast<uint16_t>(next), .length = length, .symbol = table.huffval[made.codes_.size()]};
      made.codes_.push_back(code);
      if (length <= kWindowBits) {
        std::fill_n(&made.short_codes_[next >> (kMaxLength - kWindowBits)], 1 << (kWindowBits - length), code);
      }
      next = end;
    }
  }
  for (uint32_t window = 0; window < made.strides_.size(); ++window) made.strides_[window] = made.StrideAt(window);
  return made;
}

HuffmanCodes::Code HuffmanCodes::CodeOf(int symbol) const {
  const auto code = std::ranges::find(codes_, symbol, &Code::symbol);
  return code == codes_.end() ? Code() : *code;
}

HuffmanCodes::Code HuffmanCodes::LongCodeAt(uint32_t bits) const {
  const auto after = std::ranges::upper_bound(codes_, bits, {}, &Code::bits);
  if (after == codes_.begin()) return {};
  const Code code = *std::prev(after);
  return (bits ^ code.bits) >> (kMaxLength - code.length) == 0 ? code : Code();
}

HuffmanCodes::Stride HuffmanCodes::StrideAt(uint32_t window) const {
  Stride stride;
  while (stride.bits < kWindowBits && stride.places < DCTSIZE2) {
    const Code code = short_codes_[(window << stride.bits) % short_codes_.size()];
    if (code.length == 0 || stride.bits + code.length > kWindowBits) break;
    const Stride one = StrideOver(code);
    stride.places_before_last = stride.places;
    stride.bits += one.bits;
    stride.places += one.places;
  }
  return stride;
}

}  // namespace vlmc::image
