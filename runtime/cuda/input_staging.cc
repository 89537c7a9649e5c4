#include "runtime/cuda/input_staging.h"

#include <algorithm>

#include "support/parallel.h"

namespace vlmc {
namespace {

// One thread takes a millisecond to stage the pixels of a megapixel image.
constexpr int kMaxCopiers = 6;
constexpr int64_t kCopyBytes = 256 << 10;
// Carrying a gap this long takes about as long as starting another transfer.
constexpr size_t kLongestGap = 128 << 10;

CUdeviceptr EndOf(const InputStaging::Piece& piece) { return piece.to + piece.bytes.size(); }

// Calls `visit` with each run of sorted pieces that one transfer carries.
template <typename Visit>
void ForEachRun(std::span<const InputStaging::Piece> pieces, Visit visit) {
  while (!pieces.empty()) {
    size_t count = 1;
    while (count < pieces.size() && pieces[count].to <= EndOf(pieces[count - 1]) + kLongestGap) ++count;
    visit(pieces.first(count), EndOf(pieces[count - 1]) - pieces.front().to);
    pieces = pieces.subspan(count);
  }
}

}  // namespace

InputStaging::InputStaging() : copiers_(std::min(kMaxCopiers, AvailableProcessors())) {}

absl::Status InputStaging::Reserve(size_t bytes) {
  if (bytes > 0) RETURN_IF_CUDA_ERROR(cuMemAllocHost, memory_.out(), bytes);
  capacity_ = bytes;
  return absl::OkStatus();
}

std::optional<size_t> InputStaging::FindRoom(size_t bytes) const {
  const auto fits = [&](size_t begin) {
    return begin + bytes <= capacity_ &&
           std::ranges::none_of(held_, [&](Range range) { return range.begin < begin + bytes && begin < range.end; });
  };
  if (fits(0)) return 0;
  const auto before = std::ranges::find_if(held_, fits, &Range::end);
  return before == held_.end() ? std::nullopt : std::optional(before->end);
}

absl::Status InputStaging::Upload(std::span<Piece> pieces, CUstream stream) {
  std::ranges::sort(pieces, {}, &Piece::to);
  size_t total = 0;
  ForEachRun(pieces, [&](std::span<const Piece>, size_t bytes) { total += bytes; });
  const std::optional<size_t> room = FindRoom(total);
  if (!room) {
    RETURN_IF_CUDA_ERROR(cuStreamSynchronize, stream);
    std::ranges::fill(held_, Range{});
  }
  const size_t begin = room.value_or(0);
  held_.push_back({begin, begin + total});

  absl::Status status;
  std::byte* next = static_cast<std::byte*>(memory_.get()) + begin;
  ForEachRun(pieces, [&](std::span<const Piece> run, size_t bytes) {
    for (const Piece& piece : run) {
      std::byte* staged = next + (piece.to - run.front().to);
      copiers_.RunRanges(std::ssize(piece.bytes), kCopyBytes, [&](int64_t first, int64_t end) {
        std::ranges::copy(piece.bytes.subspan(first, end - first), staged + first);
      });
    }
    status.Update(DriverStatus(Driver().cuMemcpyHtoDAsync(run.front().to, next, bytes, stream), "cuMemcpyHtoDAsync"));
    next += bytes;
  });
  return status;
}

}  // namespace vlmc
