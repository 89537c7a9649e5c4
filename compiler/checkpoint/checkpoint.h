#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/checkpoint/kv_scales.h"
#include "compiler/checkpoint/quantization.h"
#include "compiler/checkpoint/weight.h"

namespace vlmc::checkpoint {

// What a float tensor is for, which tells dummy weights how large to be.
enum class Role : uint8_t { kMatrix, kGain, kBias, kRoutedEmbedding };

// The weights of a model, which asks for each by name and says what shape it expects.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // Axes after the second are merged into it, which makes a matrix of a convolution's kernel.
  virtual absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role role) = 0;
  virtual absl::StatusOr<Matrix> MatrixOf(const Module& module) = 0;
  // Whether its settings, or scales among its tensors, ask for an FP8 KV cache.
  virtual bool DeclaresFp8Cache() const = 0;
  // Nothing if the module `attention` has no scales.
  virtual absl::StatusOr<std::optional<KvScales>> KvScalesOf(const std::string& attention, int64_t heads) = 0;
  // For a cache that is not FP8, and has no use for them.
  virtual void SkipKvScales(const std::string& attention) = 0;
  // Whether the name of a stored tensor starts with `prefix`.
  virtual bool HasPrefix(std::string_view prefix) const = 0;
  // Whether a module that could share another's matrix has its own.
  virtual bool HasOwnMatrix(const Module& module) const = 0;
  // An error if the model did not ask for a tensor that matters.
  virtual absl::Status CheckAllUsed() const = 0;
  // For people, once the matrices are read: "bf16", "awq int4, group 128".
  virtual std::string Describe() const = 0;
};

// The base of those that change some of another's weights.
class WrappedCheckpoint : public Checkpoint {
 public:
  explicit WrappedCheckpoint(std::unique_ptr<Checkpoint> base) : base_(std::move(base)) {}

  absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role role) override {
    return base_->Floats(name, shape, role);
  }
  bool DeclaresFp8Cache() const override { return base_->DeclaresFp8Cache(); }
  absl::StatusOr<std::optional<KvScales>> KvScalesOf(const std::string& attention, int64_t heads) override {
    return base_->KvScalesOf(attention, heads);
  }
  void SkipKvScales(const std::string& attention) override { base_->SkipKvScales(attention); }
  bool HasPrefix(std::string_view prefix) const override { return base_->HasPrefix(prefix); }
  bool HasOwnMatrix(const Module& module) const override { return base_->HasOwnMatrix(module); }
  absl::Status CheckAllUsed() const override { return base_->CheckAllUsed(); }

 protected:
  Checkpoint& base() const { return *base_; }

 private:
  std::unique_ptr<Checkpoint> base_;
};

// The safetensors files of a folder.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenStored(const std::filesystem::path& folder, const Config& config);

// Random weights in the types that `config` names. Values depend on a tensor's role, shape and row, and on nothing
// else, so all layers are alike.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenDummy(const std::filesystem::path& folder, const Config& config);

// With the LoRA adapter in `folder`.
absl::StatusOr<std::unique_ptr<Checkpoint>> ApplyAdapter(std::unique_ptr<Checkpoint> base,
                                                         const std::filesystem::path& folder);

// With the decoder's matrices rounded as they are read. The head, routers and a tower stay in floats.
std::unique_ptr<Checkpoint> RoundWeights(std::unique_ptr<Checkpoint> base, const GroupScheme& scheme);

}  // namespace vlmc::checkpoint
