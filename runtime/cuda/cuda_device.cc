#include "runtime/cuda/cuda_device.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <future>

#include "absl/container/node_hash_map.h"
#include "absl/log/check.h"
#include "runtime/cuda/input_staging.h"
#include "runtime/cuda/job_graph.h"
#include "runtime/cuda/weight_upload.h"
#include "support/math.h"

namespace vlmc {
namespace {

// Kernels, graphs and the rounding of each allocation to 2 MiB.
constexpr uint64_t kDriverReserveBytes = uint64_t{512} << 20;
constexpr int64_t kOutputAlignment = 256;
absl::StatusOr<int> AttributeOf(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  RETURN_IF_CUDA_ERROR(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

absl::StatusOr<std::string> FirstGpu(int min_cuda_version, CUdevice& device) {
  RETURN_IF_ERROR(OpenDriver(min_cuda_version));
  RETURN_IF_CUDA_ERROR(cuDeviceGet, &device, 0);
  ASSIGN_OR_RETURN(const int major, AttributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  ASSIGN_OR_RETURN(const int minor, AttributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  return absl::StrCat("sm_", major, minor);
}

absl::Status Allocate(GpuMemory& memory, uint64_t bytes, CUdeviceptr& address) {
  if (bytes > 0) RETURN_IF_CUDA_ERROR(cuMemAlloc, memory.out(), bytes);
  address = memory.get();
  return absl::OkStatus();
}

// Pinned memory that grows to what jobs really need.
struct HostBuffer {
  PinnedMemory memory;
  size_t capacity = 0;

  std::byte* data() const { return static_cast<std::byte*>(memory.get()); }
  absl::Status Reserve(size_t bytes) {
    if (bytes <= capacity) return absl::OkStatus();
    constexpr size_t kLeast = 256 << 10;
    const size_t grown = std::max(2 * bytes, kLeast);
    PinnedMemory larger;
    RETURN_IF_CUDA_ERROR(cuMemAllocHost, larger.out(), grown);
    memory = std::move(larger);
    capacity = grown;
    return absl::OkStatus();
  }
};

struct PrimaryContext {
  CUdevice device = 0;
  CUcontext handle = nullptr;

  ~PrimaryContext() {
    if (handle != nullptr) Driver().cuDevicePrimaryCtxRelease(device);
  }
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const PlanFile& plan) : plan_(plan) {}
  ~CudaDevice() override {
    if (context_.handle == nullptr) return;
    Driver().cuCtxSetCurrent(context_.handle);
    Driver().cuCtxSynchronize();
  }

  absl::Status Open() {
    ASSIGN_OR_RETURN(const std::string target,
                     FirstGpu(static_cast<int>(plan_.header().min_cuda_version), context_.device));
    RETURN_IF_CUDA_ERROR(cuDeviceGetName, name_.data(), static_cast<int>(name_.size()), context_.device);
    if (const std::string_view wanted = plan_.program().target()->string_view(); wanted != target) {
      return absl::FailedPreconditionError(
          absl::StrCat("it was built for ", wanted, " and this GPU (", Name(), ") is ", target,
                       "; compile it again with --target cpu, or run it on a Hopper GPU"));
    }
    RETURN_IF_CUDA_ERROR(cuDevicePrimaryCtxRetain, &context_.handle, context_.device);
    RETURN_IF_CUDA_ERROR(cuCtxSetCurrent, context_.handle);
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_CUDA_ERROR(cuMemGetInfo, &free, &total);
    memory_ = {.total_bytes = total, .free_bytes = free - std::min(free, kDriverReserveBytes)};
    return absl::OkStatus();
  }

  std::string Name() const override { return name_.data(); }
  DeviceMemory Memory() const override { return memory_; }

  absl::Status Load(int64_t kv_pages) override {
    RETURN_IF_CUDA_ERROR(cuCtxSetCurrent, context_.handle);
    RETURN_IF_ERROR(Allocate(weights_, plan_.program().weight_bytes(), placement_.weights));
    auto upload = std::async(std::launch::async, [&] {
      RETURN_IF_CUDA_ERROR(cuCtxSetCurrent, context_.handle);
      return UploadWeights(plan_, context_.handle, placement_.weights);
    });
    RETURN_IF_CUDA_ERROR(cuStreamCreate, stream_.out(), CU_STREAM_NON_BLOCKING);
    for (Flight& flight : flights_) {
      RETURN_IF_CUDA_ERROR(cuEventCreate, flight.done.out(), CU_EVENT_DISABLE_TIMING);
      RETURN_IF_ERROR(flight.outputs.Reserve(1));
    }
    RETURN_IF_ERROR(LoadKernels());
    RETURN_IF_ERROR(Allocate(arena_, plan_.ArenaBytes(), placement_.arena));
    RETURN_IF_ERROR(Allocate(kv_cache_, kv_pages * plan_.program().page_bytes(), placement_.kv_cache));
    RETURN_IF_ERROR(AllocatePorts());
    return upload.get();
  }

  absl::Status Submit(const Job& job) override {
    CHECK_LT(submitted_ - finished_, kMaxJobsInFlight);
    RETURN_IF_CUDA_ERROR(cuCtxSetCurrent, context_.handle);
    JobGraph& graph = graphs_.try_emplace(job.entries, plan_, job.entries, placement_).first->second;
    Flight& flight = flights_[submitted_ % kMaxJobsInFlight];
    RETURN_IF_ERROR(CopyInputs(job, graph));
    RETURN_IF_ERROR(graph.Launch(job.steps, stream_.get()));
    RETURN_IF_ERROR(CopyOutputs(job));
    RETURN_IF_ERROR(CopyReads(job, flight));
    RETURN_IF_CUDA_ERROR(cuEventRecord, flight.done.get(), stream_.get());
    ++submitted_;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Bytes>> Wait() override {
    CHECK_LT(finished_, submitted_);
    const Flight& flight = flights_[finished_++ % kMaxJobsInFlight];
    RETURN_IF_CUDA_ERROR(cuEventSynchronize, flight.done.get());
    staging_.Release();
    return flight.reads;
  }

 private:
  struct Flight {
    HostBuffer outputs;
    std::vector<Bytes> reads;
    Owned<CUevent, &DriverApi::cuEventDestroy> done;
  };

  absl::Status LoadKernels() {
    ASSIGN_OR_RETURN(const int shared_limit,
                     AttributeOf(context_.device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    for (const fb::Kernel* kernel : *plan_.program().kernels()) {
      CUfunction& function = placement_.kernels.emplace_back();
      RETURN_IF_CUDA_ERROR(cuModuleLoadData, modules_.emplace_back().out(), kernel->cubin()->data());
      RETURN_IF_CUDA_ERROR(cuModuleGetFunction, &function, modules_.back().get(), kernel->name()->c_str());
      RETURN_IF_CUDA_ERROR(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_limit);
      // An SM must drain to change its split of shared memory and L1, which would stop kernels from overlapping.
      RETURN_IF_CUDA_ERROR(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                           CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    }
    return absl::OkStatus();
  }

  // Each output gets a place of its own. Jobs lay their inputs out afresh, in a range that could hold them all.
  absl::Status AllocatePorts() {
    enum Region : uint8_t { kOutputs, kInputs, kPausingInputs, kRegions };
    const fb::Program& program = plan_.program();
    std::vector<Region> regions(program.ports()->size(), kOutputs);
    for (const fb::Entry* entry : *program.entries()) {
      const Region inputs = entry->pauses() ? kPausingInputs : kInputs;
      for (const fb::Step* step : *entry->steps()) {
        for (const fb::Buffer* buffer : *step->arguments()) {
          if (buffer->space() == fb::Space::Input) regions[buffer->port()] = inputs;
        }
      }
    }
    std::array<uint64_t, kRegions> bytes{};
    for (size_t port = 0; port < regions.size(); ++port) {
      placement_.outputs.push_back(bytes[kOutputs]);
      bytes[regions[port]] += RoundUp(static_cast<int64_t>(program.ports()->Get(port)->bytes()), kOutputAlignment);
    }
    const uint64_t input_bytes = bytes[kInputs] + bytes[kPausingInputs];
    CUdeviceptr base = 0;
    RETURN_IF_ERROR(Allocate(ports_, bytes[kOutputs] + input_bytes, base));
    RETURN_IF_CUDA_ERROR(cuMemsetD8Async, base, 0, bytes[kOutputs] + input_bytes, stream_.get());
    for (CUdeviceptr& output : placement_.outputs) output += base;
    placement_.inputs = base + bytes[kOutputs];
    placement_.pausing_inputs = placement_.inputs + bytes[kInputs];
    return staging_.Reserve(input_bytes);
  }

  absl::Status CopyInputs(const Job& job, const JobGraph& graph) {
    pieces_.clear();
    for (const Job::Input& input : job.inputs) {
      const std::optional<int> port = input.bytes.empty() ? std::nullopt : plan_.FindPort(input.port);
      const JobGraph::Input place = port ? graph.InputOf(*port) : JobGraph::Input{};
      if (place.bytes == 0) continue;
      if (input.bytes.size() > place.bytes) {
        return Invalid("input '", input.port, "' has ", input.bytes.size(), " bytes, and the plan takes ", place.bytes);
      }
      pieces_.push_back({place.address, input.bytes});
    }
    return staging_.Upload(pieces_, stream_.get());
  }

  absl::StatusOr<CUdeviceptr> OutputRange(std::string_view name, size_t offset, size_t bytes) const {
    const std::optional<int> port = plan_.FindPort(name);
    if (!port || offset + bytes > plan_.program().ports()->Get(*port)->bytes()) {
      return Invalid("the plan has no output '", name, "' of ", offset + bytes, " bytes");
    }
    return placement_.outputs[*port] + offset;
  }

  absl::Status CopyOutputs(const Job& job) {
    for (const Job::Copy& copy : job.copies) {
      ASSIGN_OR_RETURN(const CUdeviceptr from, OutputRange(copy.from, 0, copy.bytes));
      ASSIGN_OR_RETURN(const CUdeviceptr to, OutputRange(copy.to, copy.offset, copy.bytes));
      RETURN_IF_CUDA_ERROR(cuMemcpyDtoDAsync, to, from, copy.bytes, stream_.get());
    }
    return absl::OkStatus();
  }

  absl::Status CopyReads(const Job& job, Flight& flight) {
    size_t total = 0;
    for (const Job::Read& read : job.reads) total += RoundUp(static_cast<int64_t>(read.bytes), kOutputAlignment);
    RETURN_IF_ERROR(flight.outputs.Reserve(total));
    flight.reads.clear();
    std::byte* next = flight.outputs.data();
    for (const Job::Read& read : job.reads) {
      ASSIGN_OR_RETURN(const CUdeviceptr from, OutputRange(read.port, 0, read.bytes));
      RETURN_IF_CUDA_ERROR(cuMemcpyDtoHAsync, next, from, read.bytes, stream_.get());
      flight.reads.emplace_back(next, read.bytes);
      next += RoundUp(static_cast<int64_t>(read.bytes), kOutputAlignment);
    }
    return absl::OkStatus();
  }

  const PlanFile& plan_;
  PrimaryContext context_;  // Outlives all that follows.
  std::array<char, 256> name_{};
  DeviceMemory memory_{};
  GpuMemory weights_;
  GpuMemory arena_;
  GpuMemory kv_cache_;
  GpuMemory ports_;
  std::vector<Owned<CUmodule, &DriverApi::cuModuleUnload>> modules_;
  Placement placement_;
  Stream stream_;
  absl::node_hash_map<std::vector<int>, JobGraph> graphs_;
  InputStaging staging_;
  std::vector<InputStaging::Piece> pieces_;
  std::array<Flight, kMaxJobsInFlight> flights_;
  int64_t submitted_ = 0;
  int64_t finished_ = 0;
};

}  // namespace

std::optional<std::string> LocalGpuTarget() {
  CUdevice device = 0;
  const absl::StatusOr<std::string> target = FirstGpu(0, device);
  return target.ok() ? std::optional(*target) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const PlanFile& plan) {
  auto device = std::make_unique<CudaDevice>(plan);
  RETURN_IF_ERROR(InContext(absl::StrCat(plan.path(), " cannot run here"), device->Open()));
  return device;
}

}  // namespace vlmc
