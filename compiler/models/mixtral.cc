// Mixtral: Mistral with experts in every layer.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Decoder> ReadMixtral(const checkpoint::Config& config) {
  const checkpoint::Config settings = config.WithDefaults(R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5,
    "rope_theta": 1e6, "sliding_window": null, "num_experts_per_tok": 2})");
  ASSIGN_OR_RETURN(Decoder decoder, ReadMistral(settings));
  RETURN_IF_ERROR(ReadMixture(settings, "intermediate_size", /*default_experts=*/8, decoder));
  decoder.mixture.names = {"block_sparse_moe", "w1", "w3", "w2"};
  return decoder;
}

}  // namespace vlmc::models
