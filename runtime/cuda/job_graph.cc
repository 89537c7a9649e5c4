#include "runtime/cuda/job_graph.h"

#include <algorithm>
#include <array>
#include <bit>

#include "support/math.h"

namespace vlmc {
namespace {

std::vector<JobGraph::Input> LayOutInputs(std::span<const fb::Step* const> steps, size_t ports, CUdeviceptr address) {
  std::vector<JobGraph::Input> inputs(ports);
  for (const fb::Step* step : steps) {
    for (const fb::Buffer* buffer : *step->arguments()) {
      if (buffer->space() != fb::Space::Input) continue;
      uint64_t& bytes = inputs[buffer->port()].bytes;
      bytes = std::max(bytes, buffer->offset() + buffer->bytes());
    }
  }
  std::vector<JobGraph::Input*> by_size;
  by_size.reserve(ports);
  for (JobGraph::Input& input : inputs) by_size.push_back(&input);
  std::ranges::stable_sort(by_size, {}, &JobGraph::Input::bytes);
  for (JobGraph::Input* input : by_size) {
    input->address = address;
    address += RoundUp(static_cast<int64_t>(input->bytes), kInputAlignment);
  }
  return inputs;
}

absl::Status Encode(const fb::TensorMap& recipe, CUdeviceptr address, CUtensorMap& map) {
  constexpr int kMaxRank = 5;
  std::array<cuuint64_t, kMaxRank> sizes{};
  std::array<cuuint64_t, kMaxRank> strides{};
  std::array<cuuint32_t, kMaxRank> box{};
  constexpr std::array<cuuint32_t, kMaxRank> kUnitSteps = {1, 1, 1, 1, 1};
  const uint32_t rank = recipe.sizes()->size();
  for (uint32_t axis = 0; axis < rank; ++axis) {
    sizes[axis] = recipe.sizes()->Get(axis);
    strides[axis] = sizes[axis] * (axis == 0 ? recipe.element_bytes() : strides[axis - 1]);
    box[axis] = recipe.box()->Get(axis);
  }
  const CUtensorMapDataType type = recipe.element_bytes() == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : recipe.element_bytes() == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  RETURN_IF_CUDA_ERROR(cuTensorMapEncodeTiled, &map, type, rank, std::bit_cast<void*>(address), sizes.data(),
                       strides.data(), box.data(), kUnitSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                       CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return absl::OkStatus();
}

}  // namespace

JobGraph::JobGraph(const PlanFile& plan, std::span<const int> entries, const Placement& placement)
    : placement_(&placement) {
  const auto& all = *plan.program().entries();
  for (const int entry : entries) {
    for (const fb::Step* step : *all.Get(entry)->steps()) steps_.push_back(step);
  }
  const fb::Entry& first = *all.Get(entries.front());
  arena_ = placement.arena + plan.ArenaOffset(first);
  inputs_ = LayOutInputs(steps_, plan.program().ports()->size(),
                         first.pauses() ? placement.pausing_inputs : placement.inputs);
}

CUdeviceptr JobGraph::BaseOf(const fb::Buffer& buffer) const {
  switch (buffer.space()) {
    case fb::Space::Weights:
      return placement_->weights;
    case fb::Space::Arena:
      return arena_;
    case fb::Space::KvCache:
      return placement_->kv_cache;
    case fb::Space::Input:
      return inputs_[buffer.port()].address;
    case fb::Space::Output:
      break;
  }
  return placement_->outputs[buffer.port()];
}

absl::Status JobGraph::LaunchStep(const fb::Step& step, CUstream stream) const {
  const fb::Launch& launch = *step.work_as_Launch();
  const size_t count = step.arguments()->size();
  std::vector<CUdeviceptr> addresses(count);
  std::vector<CUtensorMap> maps(count);
  std::vector<void*> parameters(count);
  for (size_t index = 0; index < count; ++index) {
    const fb::Buffer& buffer = *step.arguments()->Get(index);
    addresses[index] = BaseOf(buffer) + buffer.offset();
    parameters[index] = &addresses[index];
  }
  if (launch.tensor_maps() != nullptr) {
    for (const fb::TensorMap* recipe : *launch.tensor_maps()) {
      RETURN_IF_ERROR(Encode(*recipe, addresses[recipe->argument()], maps[recipe->argument()]));
      parameters[recipe->argument()] = &maps[recipe->argument()];
    }
  }

  std::array<CUlaunchAttribute, 2> attributes{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[0].value.programmaticStreamSerializationAllowed = launch.programmatic() ? 1 : 0;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[1].value.clusterDim = {launch.cluster(), 1, 1};
  const CUlaunchConfig config = {.gridDimX = launch.blocks(),
                                 .gridDimY = 1,
                                 .gridDimZ = 1,
                                 .blockDimX = launch.threads(),
                                 .blockDimY = 1,
                                 .blockDimZ = 1,
                                 .sharedMemBytes = launch.shared_bytes(),
                                 .hStream = stream,
                                 .attrs = attributes.data(),
                                 .numAttrs = launch.cluster() > 1 ? 2U : 1U};
  RETURN_IF_CUDA_ERROR(cuLaunchKernelEx, &config, placement_->kernels[launch.kernel()], parameters.data(), nullptr);
  return absl::OkStatus();
}

absl::Status JobGraph::LaunchSteps(StepRange range, CUstream stream) const {
  for (size_t index = range.first; index < std::min(range.end, steps_.size()); ++index) {
    RETURN_IF_ERROR(InContext(steps_[index]->label()->string_view(), LaunchStep(*steps_[index], stream)));
  }
  return absl::OkStatus();
}

absl::Status JobGraph::Capture() {
  Stream stream;
  RETURN_IF_CUDA_ERROR(cuStreamCreate, stream.out(), CU_STREAM_NON_BLOCKING);
  RETURN_IF_CUDA_ERROR(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  absl::Status status = LaunchSteps({}, stream.get());
  Owned<CUgraph, &DriverApi::cuGraphDestroy> graph;
  status.Update(DriverStatus(Driver().cuStreamEndCapture(stream.get(), graph.out()), "cuStreamEndCapture"));
  RETURN_IF_ERROR(status);
  RETURN_IF_CUDA_ERROR(cuGraphInstantiateWithFlags, graph_.out(), graph.get(), 0);
  return absl::OkStatus();
}

absl::Status JobGraph::Launch(StepRange range, CUstream stream) {
  if (!range.starts() || !range.finishes()) return LaunchSteps(range, stream);
  if (graph_.get() == nullptr) RETURN_IF_ERROR(Capture());
  RETURN_IF_CUDA_ERROR(cuGraphLaunch, graph_.get(), stream);
  return absl::OkStatus();
}

}  // namespace vlmc
