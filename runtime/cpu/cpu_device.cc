#include "runtime/cpu/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "hwy/targets.h"
#include "runtime/cpu/host_memory.h"
#include "runtime/cpu/steps.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc::cpu {
namespace {

// For thread stacks, the kernels' rows and the server.
constexpr uint64_t kOwnBytes = 64 << 20;
constexpr int kMaxThreads = 1024;

class CpuDevice final : public Device {
 public:
  CpuDevice(const PlanFile& plan, int threads, DeviceMemory memory) : plan_(plan), memory_(memory), pool_(threads) {}

  std::string Name() const override {
    return absl::StrCat("CPU (", hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()), ", ", pool_.threads(),
                        pool_.threads() == 1 ? " thread)" : " threads)");
  }

  DeviceMemory Memory() const override { return memory_; }

  absl::Status Load(int64_t kv_pages) override {
    const fb::Program& program = plan_.program();
    RETURN_IF_ERROR(plan_.CheckWeights());
    ASSIGN_OR_RETURN(addresses_.weights, PlaceWeights());
    ASSIGN_OR_RETURN(addresses_.arena, Allocate(plan_.ArenaBytes(), "activations"));
    // Huge pages save prefill most of its page faults and TLB misses, where the system grants them.
    madvise(addresses_.arena, plan_.ArenaBytes(), MADV_HUGEPAGE);
    addresses_.page_bytes = static_cast<int64_t>(program.page_bytes());
    addresses_.pages = kv_pages;
    ASSIGN_OR_RETURN(addresses_.cache, Allocate(kv_pages * program.page_bytes(), "the KV cache"));
    for (const fb::Port* port : *program.ports()) {
      ASSIGN_OR_RETURN(addresses_.ports.emplace_back(), Allocate(port->bytes(), port->name()->string_view()));
    }
    for (const fb::Entry* entry : *program.entries()) RETURN_IF_ERROR(Decode(*entry));
    return absl::OkStatus();
  }

  absl::Status Submit(const Job& job) override {
    for (const Job::Input& input : job.inputs) {
      if (!plan_.FindPort(input.port)) continue;
      ASSIGN_OR_RETURN(std::byte* const port, Port(input.port, input.bytes.size()));
      std::ranges::copy(input.bytes, port);
    }
    for (const int entry : job.entries) RETURN_IF_ERROR(Run(entry, job.steps));
    for (const Job::Copy& copy : job.copies) {
      ASSIGN_OR_RETURN(const std::byte* const from, Port(copy.from, copy.bytes));
      ASSIGN_OR_RETURN(std::byte* const to, Port(copy.to, copy.offset + copy.bytes));
      std::memmove(to + copy.offset, from, copy.bytes);
    }
    // The next job may overwrite the outputs before this one is waited for.
    Reads reads;
    for (const Job::Read& read : job.reads) {
      ASSIGN_OR_RETURN(const std::byte* const port, Port(read.port, read.bytes));
      reads.emplace_back(port, port + read.bytes);
    }
    finished_.push_back(std::move(reads));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Bytes>> Wait() override {
    if (finished_.empty()) return absl::FailedPreconditionError("there is no job to wait for");
    returned_ = std::move(finished_.front());
    finished_.pop_front();
    return std::vector<Bytes>(returned_.begin(), returned_.end());
  }

 private:
  using Reads = std::vector<std::vector<std::byte>>;

  absl::StatusOr<std::byte*> Allocate(uint64_t bytes, std::string_view purpose) {
    ASSIGN_OR_RETURN(Reservation reservation, Reserve(bytes, purpose));
    return reservations_.emplace_back(std::move(reservation)).get();
  }

  absl::StatusOr<const std::byte*> PlaceWeights() {
    const fb::Program& program = plan_.program();
    const std::byte* const file = plan_.file().bytes().data();
    if (!program.dummy_weights()) return file + sizeof(PlanHeader);
    ASSIGN_OR_RETURN(std::byte* const weights, Allocate(program.weight_bytes(), "the weights"));
    pool_.Run(program.segments()->size(), [&](int64_t index) {
      const fb::Segment& segment = *program.segments()->Get(index);
      for (uint64_t filled = 0; filled < segment.bytes(); filled += segment.stored_bytes()) {
        std::memcpy(weights + segment.offset() + filled, file + segment.file_offset(),
                    std::min(segment.stored_bytes(), segment.bytes() - filled));
      }
    });
    return weights;
  }

  static std::string Describe(const fb::Entry& entry, size_t step) {
    return absl::StrCat("step ", step, " (", entry.steps()->Get(step)->label()->string_view(), ") of '",
                        entry.name()->string_view(), "'");
  }

  absl::Status Decode(const fb::Entry& entry) {
    std::vector<Step>& steps = entries_.emplace_back();
    Addresses addresses = addresses_;
    addresses.arena += plan_.ArenaOffset(entry);
    for (const fb::Step* stored : *entry.steps()) {
      absl::StatusOr<Step> step = DecodeStep(*stored, addresses);
      if (!step.ok()) {
        return Invalid(plan_.path(), ": cannot run ", Describe(entry, steps.size()), ": ", step.status().message(),
                       "; compile the plan again with this version of vlmc");
      }
      steps.push_back(*std::move(step));
    }
    return absl::OkStatus();
  }

  absl::Status Run(int entry, StepRange steps) {
    if (entry < 0 || entry >= std::ssize(entries_)) return Invalid("entry point ", entry, " is not loaded");
    for (size_t index = steps.first; index < std::min(steps.end, entries_[entry].size()); ++index) {
      const absl::Status status = entries_[entry][index](pool_);
      if (!status.ok()) return InContext(Describe(*plan_.program().entries()->Get(entry), index), status);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::byte*> Port(std::string_view name, size_t bytes) const {
    const std::optional<int> index = plan_.FindPort(name);
    if (!index || *index >= std::ssize(addresses_.ports)) return Invalid("the port '", name, "' is not loaded");
    const uint64_t most = plan_.program().ports()->Get(*index)->bytes();
    if (bytes > most) return Invalid("the job needs ", bytes, " bytes of the port '", name, "', which has ", most);
    return addresses_.ports[*index];
  }

  const PlanFile& plan_;
  DeviceMemory memory_;
  ThreadPool pool_;
  std::vector<Reservation> reservations_;
  Addresses addresses_ = {};
  std::vector<std::vector<Step>> entries_;
  std::deque<Reads> finished_;
  Reads returned_;
};

}  // namespace
}  // namespace vlmc::cpu

namespace vlmc {

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const PlanFile& plan, int threads) {
  const std::string_view target = plan.program().target()->string_view();
  if (target != "cpu") {
    return Invalid(plan.path(), " was built for ", target, ", not for the CPU; compile it again with --target cpu");
  }
  if (threads < 0 || threads > cpu::kMaxThreads) {
    return Invalid("the CPU runs on 1 to ", cpu::kMaxThreads, " threads, not ", threads, "; 0 picks one a processor");
  }
  ASSIGN_OR_RETURN(DeviceMemory memory, cpu::ReadHostMemory());
  memory.free_bytes -= std::min(memory.free_bytes, cpu::kOwnBytes);
  return std::make_unique<cpu::CpuDevice>(plan, threads == 0 ? AvailableProcessors() : threads, memory);
}

}  // namespace vlmc
