#include "codegen/plan_writer.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "plan/header.h"
#include "support/math.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

// The unit of packing, checking and uploading: small enough to stay in a core's cache between those.
constexpr int64_t kSegmentBytes = 2 << 20;

// A run of one weight's blocks. The weight's last piece includes its padding.
struct Piece {
  const PackedWeight* weight;
  int64_t start;  // In the weight.
  int64_t stored_bytes;
  int64_t offset;  // In weight memory.
  int64_t bytes;
  int64_t file_offset = 0;
  uint64_t checksum = 0;

  void Pack(std::vector<std::byte>& out) {
    out.assign(stored_bytes, std::byte{0});
    const int64_t end = std::min(start + stored_bytes, weight->bytes);
    for (int64_t at = start; at < end; at += weight->block_bytes) {
      weight->pack(at / weight->block_bytes,
                   std::span(out).subspan(at - start, std::min(weight->block_bytes, end - at)));
    }
    checksum = Checksum(out);
  }
};

std::vector<Piece> CutIntoPieces(const WeightTable& table, bool dummy) {
  std::vector<Piece> pieces;
  int64_t offset = 0;
  for (const PackedWeight& weight : table.weights()) {
    const int64_t padded = RoundUp(weight.bytes, plan::kBufferAlignment);
    const int64_t stride = dummy ? weight.bytes : RoundUp(kSegmentBytes, weight.block_bytes);
    for (int64_t start = 0; start < weight.bytes; start += stride) {
      const int64_t bytes = start + stride < weight.bytes ? stride : padded - start;
      const bool repeats = dummy && weight.block_bytes < weight.bytes;
      pieces.push_back({&weight, start, repeats ? weight.block_bytes : bytes, offset + start, bytes});
    }
    offset += padded;
  }
  return pieces;
}

}  // namespace

absl::Status WritePlan(fb::ProgramT program, const WeightTable& weights, uint32_t min_cuda_version,
                       const std::function<void(int64_t, int64_t)>& progress, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  std::vector<Piece> pieces = CutIntoPieces(weights, program.dummy_weights);
  std::vector<std::vector<std::byte>> buffers(AvailableProcessors());
  const int workers = static_cast<int>(buffers.size());

  // Dummy weights are the same in every layer, so equal pieces are stored once.
  if (program.dummy_weights) {
    RETURN_IF_ERROR(ParallelFor(pieces.size(), workers, [&](size_t index, int worker) {
      pieces[index].Pack(buffers[worker]);
      return absl::OkStatus();
    }));
  }
  std::vector<Piece*> stored;
  absl::flat_hash_map<uint64_t, int64_t> places;
  int64_t end = sizeof(PlanHeader);
  for (Piece& piece : pieces) {
    piece.file_offset = program.dummy_weights ? places.try_emplace(piece.checksum, end).first->second : end;
    if (piece.file_offset != end) continue;
    stored.push_back(&piece);
    end += piece.stored_bytes;
  }

  std::mutex mutex;
  int64_t done = 0;
  const auto write = [&](size_t index, int worker) {
    stored[index]->Pack(buffers[worker]);
    RETURN_IF_ERROR(file->WriteAt(stored[index]->file_offset, buffers[worker]));
    const std::scoped_lock lock(mutex);
    progress(++done, std::ssize(stored));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ParallelFor(stored.size(), workers, write));

  program.weight_bytes = weights.bytes();
  for (const Piece& piece : pieces) {
    program.segments.emplace_back(piece.file_offset, piece.stored_bytes, piece.offset, piece.bytes, piece.checksum);
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Program::Pack(builder, &program));
  const Bytes serialized = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));

  PlanHeader header;
  header.min_cuda_version = min_cuda_version;
  std::ranges::copy(std::string_view(VLMC_VERSION), header.compiler_version.begin());
  header.program_offset = end;
  header.program_bytes = serialized.size();
  header.program_checksum = Checksum(serialized);
  header.checksum = header.ComputeChecksum();
  RETURN_IF_ERROR(file->WriteAt(end, serialized));
  RETURN_IF_ERROR(file->WriteAt(0, std::as_bytes(std::span(&header, 1))));
  return file->Commit();
}

}  // namespace vlmc
