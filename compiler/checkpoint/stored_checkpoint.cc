#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/fused_experts.h"
#include "compiler/checkpoint/tensor_set.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

class StoredCheckpoint : public Checkpoint {
 public:
  StoredCheckpoint(TensorSet tensors, Quantization quantization)
      : tensors_(std::move(tensors)), format_(std::move(quantization.format)), fp8_cache_(quantization.fp8_cache) {}

  absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role) override {
    ASSIGN_OR_RETURN(const Tensor tensor, tensors_.TakeFloats(name, shape));
    return AsStored(tensor);
  }

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    ASSIGN_OR_RETURN(Matrix matrix, Read(module));
    any_quantized_ |= matrix.groups.has_value();
    if (!matrix.groups && !float_type_) float_type_ = matrix.values.type;
    return matrix;
  }

  bool DeclaresFp8Cache() const override { return fp8_cache_ || HasKvScales(tensors_); }

  absl::StatusOr<std::optional<KvScales>> KvScalesOf(const std::string& attention, int64_t heads) override {
    return ReadKvScales(tensors_, attention, heads);
  }

  void SkipKvScales(const std::string& attention) override { IgnoreKvScales(tensors_, attention); }

  bool HasPrefix(std::string_view prefix) const override { return tensors_.HasPrefix(prefix); }

  bool HasOwnMatrix(const Module& module) const override {
    return tensors_.Has(module.name + ".weight") || IsQuantized(module);
  }

  absl::Status CheckAllUsed() const override { return tensors_.CheckAllTaken(); }

  std::string Describe() const override {
    return any_quantized_ ? format_->Describe() : std::string(float_type_ ? NameOf(*float_type_) : "");
  }

 private:
  bool IsQuantized(const Module& module) const { return format_ && format_->Holds(tensors_, module); }

  absl::StatusOr<Matrix> Read(const Module& module) {
    if (module.expert && HoldsFused(tensors_, *module.expert)) {
      return ReadFusedExpert(tensors_, module, *module.expert, format_.get());
    }
    if (IsQuantized(module)) return format_->Read(tensors_, module);
    if (tensors_.Has(module.name + ".qweight")) {
      return tensors_.Refuse(module.name + ".qweight",
                             "is quantized, but config.json has no quantization_config to say how; add it");
    }
    ASSIGN_OR_RETURN(Weight values, Floats(module.name + ".weight", {module.outputs, module.inputs}, Role::kMatrix));
    return Matrix{std::move(values)};
  }

  TensorSet tensors_;
  std::unique_ptr<QuantizedFormat> format_;
  bool fp8_cache_;
  bool any_quantized_ = false;
  std::optional<Scalar> float_type_;  // Of the first float matrix.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenStored(const std::filesystem::path& folder, const Config& config) {
  ASSIGN_OR_RETURN(Quantization quantization, ReadQuantization(folder, config));
  ASSIGN_OR_RETURN(TensorMap tensors, ReadShards(folder));
  return std::make_unique<StoredCheckpoint>(TensorSet(folder, std::move(tensors)), std::move(quantization));
}

}  // namespace vlmc::checkpoint
