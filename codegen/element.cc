#include "codegen/element.h"

#include <array>
#include <cstring>
#include <type_traits>

#include "hwy/base.h"
#include "support/fp8.h"

namespace vlmc {
namespace {

struct Fp8 {
  uint8_t bits;
};

float Widen(Fp8 value) { return FromFp8(value.bits); }
float Widen(auto value) { return hwy::ConvertScalarTo<float>(value); }

template <typename To>
To Narrow(float value) {
  if constexpr (std::is_same_v<To, Fp8>) {
    return {ToFp8(value)};
  } else {
    return hwy::ConvertScalarTo<To>(value);
  }
}

template <typename Visit>
void WithFloatType(Element element, Visit visit) {
  if (element == Element::kF8) return visit(Fp8{});
  if (element == Element::kF16) return visit(hwy::float16_t{});
  if (element == Element::kBf16) return visit(hwy::bfloat16_t{});
  if (element == Element::kU8) return visit(uint8_t{});
  return visit(0.0F);
}

}  // namespace

Element ElementOf(mlir::Type type) {
  if (type.isF32()) return Element::kF32;
  if (type.isF16()) return Element::kF16;
  if (type.isBF16()) return Element::kBf16;
  if (type.isFloat(8)) return Element::kF8;
  if (type.isInteger(32)) return Element::kI32;
  return type.isInteger(8) ? Element::kU8 : Element::kU4;
}

std::string_view NameOf(Element element) {
  constexpr std::array<std::string_view, 7> kNames = {"f32", "f16", "bf16", "i32", "ui8", "ui4", "fp8"};
  return kNames[static_cast<int>(element)];
}

int64_t BytesOf(Element element) {
  constexpr std::array<int64_t, 7> kBytes = {4, 2, 2, 4, 1, 1, 1};
  return kBytes[static_cast<int>(element)];
}

void ConvertFloats(Element from, std::span<const std::byte> in, Element to, std::span<std::byte> out) {
  WithFloatType(from, [&]<typename From>(From) {
    WithFloatType(to, [&]<typename To>(To) {
      for (size_t index = 0; index < in.size() / sizeof(From); ++index) {
        From value;
        std::memcpy(&value, &in[index * sizeof(From)], sizeof value);
        const To converted = Narrow<To>(Widen(value));
        std::memcpy(&out[index * sizeof(To)], &converted, sizeof converted);
      }
    });
  });
}

}  // namespace vlmc
