#include "runtime/cuda/weight_upload.h"

#include <algorithm>
#include <vector>

#include "support/parallel.h"

namespace vlmc {

absl::Status UploadWeights(const PlanFile& plan, CUcontext context, CUdeviceptr weights) {
  // One thread reads and checks about 5 GB/s, and the bus carries 53.
  constexpr int kMaxWorkers = 12;
  const auto& segments = *plan.program().segments();
  if (segments.empty()) return absl::OkStatus();
  uint64_t largest = 0;
  for (const fb::Segment* segment : segments) largest = std::max(largest, segment->stored_bytes());

  const int workers = std::min({kMaxWorkers, AvailableProcessors(), static_cast<int>(segments.size())});
  PinnedMemory staging;
  RETURN_IF_CUDA_ERROR(cuMemAllocHost, staging.out(), largest * workers);
  std::vector<Stream> streams(workers);
  for (Stream& stream : streams) RETURN_IF_CUDA_ERROR(cuStreamCreate, stream.out(), CU_STREAM_NON_BLOCKING);

  return ParallelFor(segments.size(), workers, [&](size_t index, int worker) -> absl::Status {
    const fb::Segment& segment = *segments.Get(index);
    const std::span stored(static_cast<std::byte*>(staging.get()) + worker * largest, segment.stored_bytes());
    RETURN_IF_ERROR(InContext(plan.path(), plan.file().ReadAt(segment.file_offset(), stored)));
    RETURN_IF_ERROR(plan.CheckSegment(segment, stored));

    CUstream stream = streams[worker].get();
    const CUdeviceptr start = weights + segment.offset();
    RETURN_IF_CUDA_ERROR(cuCtxSetCurrent, context);
    RETURN_IF_CUDA_ERROR(cuMemcpyHtoDAsync, start, stored.data(), stored.size(), stream);
    for (uint64_t filled = stored.size(); filled < segment.bytes(); filled *= 2) {
      RETURN_IF_CUDA_ERROR(cuMemcpyDtoDAsync, start + filled, start, std::min(filled, segment.bytes() - filled),
                           stream);
    }
    RETURN_IF_CUDA_ERROR(cuStreamSynchronize, stream);
    return absl::OkStatus();
  });
}

}  // namespace vlmc
