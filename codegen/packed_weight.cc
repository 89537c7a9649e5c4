#include "codegen/packed_weight.h"

namespace vlmc {

PackedWeight PlainLayout(const Constant& constant) {
  constexpr int64_t kBlockRows = 128;
  return {.key = constant.key(),
          .bytes = constant.rows() * constant.row_bytes(),
          .block_bytes = kBlockRows * constant.row_bytes(),
          .pack = [constant](int64_t block, std::span<std::byte> out) {
            constant.ReadRows(block * kBlockRows, std::ssize(out) / constant.row_bytes(), out);
          }};
}

}  // namespace vlmc
