#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "codegen/constant.h"

namespace vlmc {

// A constant in a target's layout, made block by block while the plan is written.
struct PackedWeight {
  std::string key;  // Names the values and the layout: weights with one key are stored once.
  int64_t bytes = 0;
  // Blocks are alike in structure, since dummy plans repeat the first. The last one may be short.
  int64_t block_bytes = 0;
  // Fills `out`, which comes zeroed. Thread-safe.
  std::function<void(int64_t block, std::span<std::byte> out)> pack;
};

// The constant as it is, row-major.
PackedWeight PlainLayout(const Constant& constant);

}  // namespace vlmc
