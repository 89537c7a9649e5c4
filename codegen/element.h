#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "mlir/IR/Types.h"

namespace vlmc {

enum class Element : uint8_t { kF32, kF16, kBf16, kI32, kU8, kU4, kF8 };

Element ElementOf(mlir::Type type);
// As MLIR spells it.
std::string_view NameOf(Element element);
// Unpacked, so a ui4 takes a byte.
int64_t BytesOf(Element element);

// Converts from a float type or ui8 to a float type, to nearest even. FP8 counts as one, and stops at its largest
// value.
void ConvertFloats(Element from, std::span<const std::byte> in, Element to, std::span<std::byte> out);

}  // namespace vlmc
