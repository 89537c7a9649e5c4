#include "plan/plan_file.h"

#include <algorithm>
#include <cstring>

#include "plan/vision_check.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Far above any model, and low enough that sums of sizes cannot wrap.
constexpr uint64_t kMaxBytes = uint64_t{1} << 44;
constexpr uint32_t kMaxPorts = 1 << 16;

constexpr char kMakeOne[] = "; make a plan with `vlmc compile MODEL -o model.plan`";

absl::Status Damaged(std::string_view what) {
  return absl::DataLossError(absl::StrCat("the plan is damaged (", what, "); copy or compile it again"));
}

bool Inside(uint64_t offset, uint64_t bytes, uint64_t size) { return offset <= size && bytes <= size - offset; }

bool BufferFits(const fb::Program& program, const fb::Entry& entry, const fb::Buffer& buffer) {
  switch (buffer.space()) {
    case fb::Space::Weights:
      return Inside(buffer.offset(), buffer.bytes(), program.weight_bytes());
    case fb::Space::Arena:
      return Inside(buffer.offset(), buffer.bytes(), entry.arena_bytes());
    case fb::Space::KvCache:
      return Inside(buffer.offset(), buffer.bytes(), program.page_bytes());
    case fb::Space::Input:
    case fb::Space::Output:
      return buffer.port() < program.ports()->size() &&
             Inside(buffer.offset(), buffer.bytes(), program.ports()->Get(buffer.port())->bytes());
  }
  return false;
}

bool TensorMapFits(const fb::Step& step, const fb::TensorMap& map) {
  const uint32_t rank = map.sizes()->size();
  if (map.argument() >= step.arguments()->size() || rank == 0 || rank > 5 || map.box()->size() != rank) return false;
  uint64_t bytes = map.element_bytes();
  for (const uint64_t size : *map.sizes()) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return false;
  }
  return bytes <= step.arguments()->Get(map.argument())->bytes();
}

bool StepFits(const fb::Program& program, const fb::Entry& entry, const fb::Step& step) {
  for (const fb::Buffer* buffer : *step.arguments()) {
    if (!BufferFits(program, entry, *buffer)) return false;
  }
  if (program.target()->string_view() == "cpu") return step.work_as_Host() != nullptr;
  const fb::Launch* launch = step.work_as_Launch();
  if (launch == nullptr || launch->kernel() >= program.kernels()->size()) return false;
  return launch->tensor_maps() == nullptr || std::ranges::all_of(*launch->tensor_maps(), [&](const fb::TensorMap* map) {
           return TensorMapFits(step, *map);
         });
}

// Segments fill weight memory in order, and the file between the header and the program.
bool SegmentsFit(const PlanHeader& header, const fb::Program& program) {
  uint64_t filled = 0;
  uint64_t file_end = sizeof header;
  for (const fb::Segment* segment : *program.segments()) {
    const bool repeats = segment->stored_bytes() != segment->bytes() || segment->file_offset() != file_end;
    if (segment->offset() != filled || !Inside(filled, segment->bytes(), program.weight_bytes()) ||
        segment->stored_bytes() == 0 || segment->stored_bytes() > segment->bytes() ||
        segment->file_offset() > file_end || (repeats && !program.dummy_weights()) ||
        !Inside(segment->file_offset(), segment->stored_bytes(), header.program_offset)) {
      return false;
    }
    filled += segment->bytes();
    file_end = std::max(file_end, segment->file_offset() + segment->stored_bytes());
  }
  return filled == program.weight_bytes() && file_end == header.program_offset;
}

absl::Status CheckMeaning(const PlanHeader& header, const fb::Program& program) {
  if (program.features() != nullptr && !program.features()->empty()) {
    return Invalid("the plan needs the feature '", program.features()->Get(0)->string_view(),
                   "', which this version (" VLMC_VERSION ") lacks; upgrade it");
  }
  const auto oversized = [](const fb::Port* port) { return port->bytes() > kMaxBytes; };
  if (program.weight_bytes() > kMaxBytes || program.page_bytes() > kMaxBytes || program.ports()->size() > kMaxPorts ||
      std::ranges::any_of(*program.ports(), oversized)) {
    return Damaged("a size is out of range");
  }
  if (!SegmentsFit(header, program)) return Damaged("the weight table does not match the file");
  for (const fb::Entry* entry : *program.entries()) {
    const auto fits = [&](const fb::Step* step) { return StepFits(program, *entry, *step); };
    if (entry->arena_bytes() > kMaxBytes || !std::ranges::all_of(*entry->steps(), fits)) {
      return Damaged(absl::StrCat("a step of '", entry->name()->string_view(), "' is out of range"));
    }
  }
  if (program.text() != nullptr && program.text()->vision() != nullptr && !VisionFits(program)) {
    return Damaged("the vision settings do not match the tower");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<PlanFile>> PlanFile::Open(const std::filesystem::path& path) {
  std::unique_ptr<PlanFile> plan(new PlanFile);
  plan->path_ = path.string();
  absl::StatusOr<std::unique_ptr<MappedFile>> file = MappedFile::Open(path);
  // Other servers take a hub id or a checkpoint folder here.
  if (absl::IsNotFound(file.status()) || absl::IsInvalidArgument(file.status())) {
    return Invalid(file.status().message(), kMakeOne);
  }
  ASSIGN_OR_RETURN(plan->file_, std::move(file));
  RETURN_IF_ERROR(InContext(plan->path_, plan->ReadProgram()));
  return plan;
}

absl::Status PlanFile::ReadProgram() {
  const Bytes bytes = file_->bytes();
  if (!AsText(bytes).starts_with(std::string_view(kPlanMagic.data(), kPlanMagic.size()))) {
    return Invalid("this is not a plan", kMakeOne);
  }
  if (bytes.size() < sizeof header_) return Damaged("it is cut short inside its header");
  std::memcpy(&header_, bytes.data(), sizeof header_);
  if (header_.checksum != header_.ComputeChecksum()) return Damaged("the header's checksum is wrong");
  header_.compiler_version.back() = '\0';
  if (header_.format_version != kPlanFormatVersion) {
    return Invalid("the plan has format ", header_.format_version, " from vlmc ", header_.compiler_version.data(),
                   ", and this version (" VLMC_VERSION ") reads format ", kPlanFormatVersion, "; upgrade it");
  }
  if (header_.program_offset > bytes.size() || header_.program_bytes != bytes.size() - header_.program_offset) {
    return Damaged(absl::StrCat("it has ", bytes.size(), " bytes and should have ",
                                header_.program_offset + header_.program_bytes));
  }
  program_ = bytes.subspan(header_.program_offset);
  if (Checksum(program_) != header_.program_checksum) return Damaged("the program's checksum is wrong");
  if (header_.program_offset % alignof(uint64_t) != 0 || program_.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) {
    return Damaged("the program is misplaced");
  }
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(program_.data()), program_.size());
  if (!fb::VerifyProgramBuffer(verifier)) return Damaged("the program is malformed");
  return CheckMeaning(header_, program());
}

std::optional<int> PlanFile::FindPort(std::string_view name) const {
  int index = 0;
  for (const fb::Port* port : *program().ports()) {
    if (port->name()->string_view() == name) return index;
    ++index;
  }
  return std::nullopt;
}

uint64_t PlanFile::LargestArena(bool pauses) const {
  uint64_t bytes = 0;
  for (const fb::Entry* entry : *program().entries()) {
    if (entry->pauses() == pauses) bytes = std::max(bytes, entry->arena_bytes());
  }
  return bytes;
}

uint64_t PlanFile::FixedBytes() const {
  uint64_t bytes = program().weight_bytes() + ArenaBytes();
  for (const fb::Port* port : *program().ports()) bytes += port->bytes();
  return bytes;
}

absl::Status PlanFile::CheckSegment(const fb::Segment& segment, Bytes stored) const {
  if (Checksum(stored) == segment.checksum()) return absl::OkStatus();
  return InContext(path_, Damaged(absl::StrCat("the weights at byte ", segment.file_offset(), " fail their checksum")));
}

absl::Status PlanFile::CheckWeights() const {
  const auto& segments = *program().segments();
  return ParallelFor(segments.size(), AvailableProcessors(), [&](size_t index, int) {
    const fb::Segment& segment = *segments.Get(index);
    return CheckSegment(segment, file_->bytes().subspan(segment.file_offset(), segment.stored_bytes()));
  });
}

std::optional<int64_t> LimitOf(const fb::Entry& entry, std::string_view name) {
  for (const fb::Limit* limit : *entry.limits()) {
    if (limit->name()->string_view() == name) return limit->most();
  }
  return std::nullopt;
}

}  // namespace vlmc
