#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/tensor_set.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

class StoredCheckpoint : public Checkpoint {
 public:
  StoredCheckpoint(TensorSet tensors, std::unique_ptr<QuantizedFormat> format)
      : tensors_(std::move(tensors)), format_(std::move(format)) {}

  absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role) override {
    ASSIGN_OR_RETURN(const Tensor tensor, tensors_.TakeFloats(name, shape));
    return AsStored(tensor);
  }

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    if (IsQuantized(module)) {
      any_quantized_ = true;
      return format_->Read(tensors_, module);
    }
    if (tensors_.Has(module.name + ".qweight")) {
      return tensors_.Refuse(module.name + ".qweight",
                             "is quantized, but config.json has no quantization_config to say how; add it");
    }
    ASSIGN_OR_RETURN(Weight values, Floats(module.name + ".weight", {module.outputs, module.inputs}, Role::kMatrix));
    if (!float_type_) float_type_ = values.type;
    return Matrix{std::move(values)};
  }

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

  TensorSet tensors_;
  std::unique_ptr<QuantizedFormat> format_;
  bool any_quantized_ = false;
  std::optional<Scalar> float_type_;  // Of the first float matrix.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenStored(const std::filesystem::path& folder, const Config& config) {
  ASSIGN_OR_RETURN(std::unique_ptr<QuantizedFormat> format, ReadQuantization(folder, config));
  ASSIGN_OR_RETURN(TensorMap tensors, ReadShards(folder));
  return std::make_unique<StoredCheckpoint>(TensorSet(folder, std::move(tensors)), std::move(format));
}

}  // namespace vlmc::checkpoint
