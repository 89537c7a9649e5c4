#include "compiler/models/mixture.h"

#include "support/status.h"

namespace vlmc::models {

using checkpoint::Projection;
using mlir::Value;

absl::StatusOr<Value> MixExperts(Blocks& blocks, const Decoder& decoder, const std::string& layer,
                                 const std::string& norm, Value hidden) {
  const Mixture& mixture = decoder.mixture;
  // transformers 5 has the usual names in memory for every family, and may save those.
  const ExpertNames names = blocks.Has(layer + ".mlp.gate") ? ExpertNames() : mixture.names;
  const std::string name = absl::StrCat(layer, ".", names.block);

  ASSIGN_OR_RETURN(const Value normed, blocks.RmsNorm(norm, hidden, decoder.hidden_size, decoder.norm_epsilon));
  checkpoint::Module router = blocks.ModuleOf(name + ".gate", mixture.experts, decoder.hidden_size);
  router.stays_in_floats = true;
  ASSIGN_OR_RETURN(const Value logits, blocks.Product(router, normed));
  vlm::RouteOp route = blocks.Route(name, logits, mixture.experts_per_token, mixture.renormalize);

  const auto project = [&](Projection projection, const std::string& leaf, Value input, int64_t outputs) {
    return blocks.ExpertProduct({.parent = name + ".experts", .projection = projection, .count = mixture.experts}, leaf,
                                input, outputs, route.getExperts());
  };
  // Normalising again, and not gathering `normed`, lets each norm be the prologue of a matmul.
  const Value gathered = blocks.Emit<vlm::GatherOp>(name, hidden.getType(), hidden, route.getTokens());
  ASSIGN_OR_RETURN(const Value input, blocks.RmsNorm(norm, gathered, decoder.hidden_size, decoder.norm_epsilon));
  ASSIGN_OR_RETURN(const Value gate, project(Projection::kGate, names.gate, input, mixture.ffn_size));
  ASSIGN_OR_RETURN(const Value up, project(Projection::kUp, names.up, input, mixture.ffn_size));
  ASSIGN_OR_RETURN(const Value down,
                   project(Projection::kDown, names.down, blocks.Gated(name, gate, up), decoder.hidden_size));
  return blocks.Emit<vlm::BlendRowsOp>(name, hidden.getType(), down, route.getRows(), route.getWeights());
}

}  // namespace vlmc::models
