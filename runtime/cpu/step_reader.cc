#include "runtime/cpu/step_reader.h"

#include "support/status.h"

namespace vlmc::cpu {

absl::Status Count::Check() const {
  if (*value >= 0 && *value <= most) return absl::OkStatus();
  return Invalid("the job has ", *value, " rows, and this entry point takes ", most, " at most");
}

void StepReader::Require(bool condition, std::string_view otherwise) {
  if (!condition) status_.Update(Invalid(otherwise));
}

int64_t StepReader::Integer(int64_t least, int64_t most) {
  const auto& integers = *step_.work_as_Host()->integers();
  Require(integers_taken_ < integers.size(), "it has too few integers");
  if (!status_.ok()) return least;
  const int64_t value = integers[integers_taken_++];
  if (value >= least && value <= most) return value;
  status_ = Invalid("integer ", integers_taken_ - 1, " is ", value, " and should be from ", least, " to ", most);
  return least;
}

float StepReader::Real() {
  const auto& reals = *step_.work_as_Host()->reals();
  Require(reals_taken_ < reals.size(), "it has too few reals");
  return status_.ok() ? reals[reals_taken_++] : 0;
}

const fb::Buffer* StepReader::NextBuffer(std::initializer_list<int64_t> byte_factors, size_t alignment) {
  Require(buffers_taken_ < step_.arguments()->size(), "it has too few buffers");
  uint64_t bytes = 1;
  for (const int64_t factor : byte_factors) Require(!__builtin_mul_overflow(bytes, factor, &bytes), "a size overflows");
  if (!status_.ok()) return nullptr;
  const fb::Buffer* const buffer = step_.arguments()->Get(buffers_taken_++);
  if (buffer->bytes() < bytes) {
    status_ = Invalid("buffer ", buffers_taken_ - 1, " has ", buffer->bytes(), " bytes and needs ", bytes);
  }
  Require(buffer->offset() % alignment == 0, "a buffer is misaligned");
  return status_.ok() ? buffer : nullptr;
}

std::byte* StepReader::Buffer(std::initializer_list<int64_t> byte_factors, size_t alignment, Access access) {
  const fb::Buffer* const buffer = NextBuffer(byte_factors, std::max(alignment, alignof(float)));
  if (buffer == nullptr) return nullptr;
  switch (buffer->space()) {
    case fb::Space::Weights:
      Require(access == kRead, "it writes to the weights");
      return const_cast<std::byte*>(addresses_.weights) + buffer->offset();
    case fb::Space::Arena:
      return addresses_.arena + buffer->offset();
    case fb::Space::Input:
    case fb::Space::Output:
      Require(access == kRead || buffer->space() == fb::Space::Output, "it writes to an input");
      return addresses_.ports[buffer->port()] + buffer->offset();
    case fb::Space::KvCache:
      break;
  }
  Require(false, "it takes the KV cache in place of a tensor");
  return nullptr;
}

Type StepReader::TypeOrFp8(Type last) {
  const Type type = Choice(Type::kF8);
  Require(type <= last || type == Type::kF8, "it takes an element type that it cannot read");
  return status_.ok() ? type : Type::kF32;
}

Count StepReader::NextCount() { return {.value = Input<int32_t>(1), .most = Size()}; }

Matrix StepReader::NextMatrix(int64_t rows, int64_t columns, Access access) {
  const Type type = access == kRead ? TypeOrFp8(Type::kU8) : Choice(Type::kBf16);
  const int64_t stride = Integer(0, kMaxSize);
  const int64_t first_column = Integer(0, kMaxSize);
  std::byte* const data = Buffer({(rows - 1) * stride + first_column + columns, BytesOf(type)}, 1, access);
  return {.data = status_.ok() ? data + first_column * BytesOf(type) : nullptr,
          .type = type,
          .columns = columns,
          .stride = stride};
}

Experts StepReader::NextExperts(int64_t rows) { return {.of_row = Input<int32_t>(rows), .count = Size()}; }

Weight StepReader::NextWeight(int64_t stacked) {
  WeightLayout layout = {.type = Choice(Type::kF8), .rows = Size(), .columns = Size()};
  layout.group_size = Integer(IsQuantized(layout.type) ? 1 : layout.columns, layout.columns);
  layout.scale_type = Choice(Type::kBf16);
  return {.layout = layout, .data = Input<std::byte>(stacked * layout.Panels(), layout.PanelBytes())};
}

CacheLayer StepReader::NextCache() {
  const CacheLayout layout = {
      .type = TypeOrFp8(Type::kBf16), .heads = Size(), .head_size = Size(), .page_tokens = Size()};
  const fb::Buffer* const buffer = NextBuffer({2, layout.heads, layout.HeadBytes()}, BytesOf(layout.type));
  if (buffer != nullptr && buffer->space() == fb::Space::Arena) {
    const int64_t page_bytes = 2 * layout.heads * layout.HeadBytes();
    return {.layout = layout,
            .data = addresses_.arena + buffer->offset(),
            .page_bytes = page_bytes,
            .pages = static_cast<int64_t>(buffer->bytes()) / page_bytes};
  }
  Require(buffer != nullptr && buffer->space() == fb::Space::KvCache, "its cache is not in the KV cache or the arena");
  return {.layout = layout,
          .data = status_.ok() ? addresses_.cache + buffer->offset() : nullptr,
          .page_bytes = addresses_.page_bytes,
          .pages = addresses_.pages};
}

absl::Status StepReader::Finish() {
  const fb::Host& host = *step_.work_as_Host();
  Require(buffers_taken_ == step_.arguments()->size() && integers_taken_ == host.integers()->size() &&
              reals_taken_ == host.reals()->size(),
          "it has too many arguments");
  return status_;
}

}  // namespace vlmc::cpu
