// --lora: merges an adapter into float weights, where it then costs nothing. Quantized ones keep it beside them.
#include <algorithm>

#include "absl/strings/strip.h"
#include "compiler/checkpoint/adapter.h"
#include "compiler/checkpoint/checkpoint.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

void AddScaled(const float* __restrict from, float factor, int64_t count, float* __restrict to) {
  for (int64_t index = 0; index < count; ++index) to[index] += factor * from[index];
}

Weight Merged(const Weight& base, const std::optional<LowRank>& update) {
  if (!update) return base;
  return {update->up.key + " merged", Scalar::kF32, base.shape,
          [base, update = *update](int64_t first, int64_t count, std::span<std::byte> out) {
            const int64_t columns = base.shape[1];
            const int64_t rank = update.down.shape[0];
            std::vector<float> down(rank * columns);
            std::vector<float> up(rank);
            std::vector<float> row(columns);
            ReadFloats(update.down, 0, down);
            for (int64_t index = 0; index < count; ++index) {
              ReadFloats(base, first + index, row);
              ReadFloats(update.up, first + index, up);
              for (int64_t term = 0; term < rank; ++term)
                AddScaled(&down[term * columns], up[term], columns, row.data());
              std::ranges::copy(std::as_bytes(std::span(row)), &out[index * columns * sizeof(float)]);
            }
          }};
}

class AdaptedCheckpoint : public WrappedCheckpoint {
 public:
  AdaptedCheckpoint(std::unique_ptr<Checkpoint> base, Adapter adapter)
      : WrappedCheckpoint(std::move(base)), adapter_(std::move(adapter)) {}

  absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role role) override {
    ASSIGN_OR_RETURN(const Weight original, base().Floats(name, shape, role));
    ASSIGN_OR_RETURN(const std::optional<Weight> replacement, adapter_.Replacement(name, shape));
    if (shape.size() < 2) return replacement.value_or(original);
    ASSIGN_OR_RETURN(const std::optional<LowRank> update, adapter_.Update(absl::StripSuffix(name, ".weight"), shape));
    return Merged(replacement.value_or(original), update);
  }

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    const Shape shape = {module.outputs, module.inputs};
    ASSIGN_OR_RETURN(Matrix matrix, OriginalOf(module));
    ASSIGN_OR_RETURN(std::optional<Weight> replacement, adapter_.Replacement(module.name + ".weight", shape));
    if (replacement) matrix = {*std::move(replacement)};
    ASSIGN_OR_RETURN(std::optional<LowRank> update, adapter_.Update(module.name, shape));
    if (!matrix.groups) return Matrix{Merged(matrix.values, update)};
    matrix.update = std::move(update);
    return matrix;
  }

  // PEFT unties two modules when it changes either.
  bool HasOwnMatrix(const Module& module) const override {
    return base().HasOwnMatrix(module) || adapter_.Changes(module.name) || adapter_.Changes(module.tied_to);
  }

  absl::Status CheckAllUsed() const override {
    RETURN_IF_ERROR(base().CheckAllUsed());
    return adapter_.CheckAllUsed();
  }

  std::string Describe() const override { return base().Describe() + ", with LoRA"; }

 private:
  absl::StatusOr<Matrix> OriginalOf(const Module& module) {
    if (module.tied_to.empty() || base().HasOwnMatrix(module)) return base().MatrixOf(module);
    ASSIGN_OR_RETURN(Weight shared,
                     base().Floats(module.tied_to + ".weight", {module.outputs, module.inputs}, Role::kMatrix));
    return Matrix{std::move(shared)};
  }

  Adapter adapter_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> ApplyAdapter(std::unique_ptr<Checkpoint> base,
                                                         const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(Adapter adapter, Adapter::Open(folder));
  return std::make_unique<AdaptedCheckpoint>(std::move(base), std::move(adapter));
}

}  // namespace vlmc::checkpoint
