#include "compiler/checkpoint/kv_scales.h"

#include <algorithm>
#include <array>

#include "compiler/checkpoint/fp8_matrix.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// The names of two scales, after that of their attention module.
struct Spelling {
  const char* keys;
  const char* values;
};

constexpr std::array kSpellings = {
    Spelling{".k_scale", ".v_scale"},
    Spelling{".attn.k_scale", ".attn.v_scale"},
    Spelling{".k_proj.k_scale", ".v_proj.v_scale"},
    Spelling{".k_proj.output_scale", ".v_proj.output_scale"},
    Spelling{".kv_scale", ".kv_scale"},
};

}  // namespace

absl::StatusOr<bool> ReadKvCacheScheme(const Config& settings) {
  constexpr std::string_view kKey = "kv_cache_scheme";
  if (settings.HasText(kKey)) {  // As AutoFP8 writes it.
    RETURN_IF_ERROR(settings.Choice(kKey, {"static"}).status());
    return true;
  }
  ASSIGN_OR_RETURN(const Config scheme, settings.Section(kKey));
  if (scheme.empty()) return false;
  RETURN_IF_ERROR(scheme.WithDefaults(R"({"type": "int"})").Choice("type", {"float"}).status());
  RETURN_IF_ERROR(scheme.RequireInteger("num_bits", 8, "vlmc supports only 8 bits"));
  RETURN_IF_ERROR(scheme.Choice("strategy", {"tensor", "attn_head"}).status());
  RETURN_IF_ERROR(scheme.RequireFlag("symmetric", true));
  RETURN_IF_ERROR(scheme.RequireFlag("dynamic", false));
  return true;
}

bool HasKvScales(const TensorSet& tensors) {
  return std::ranges::any_of(kSpellings, [&](const Spelling& names) {
    return tensors.HasSuffix(names.keys) || tensors.HasSuffix(names.values);
  });
}

absl::StatusOr<std::optional<KvScales>> ReadKvScales(TensorSet& tensors, const std::string& attention, int64_t heads) {
  const auto* names = std::ranges::find_if(kSpellings, [&](const Spelling& each) {
    return tensors.Has(attention + each.keys) || tensors.Has(attention + each.values);
  });
  IgnoreKvScales(tensors, attention);
  if (names == kSpellings.end()) return std::nullopt;
  KvScales scales;
  ASSIGN_OR_RETURN(scales.keys, ReadActivationScales(tensors, attention + names->keys, heads));
  ASSIGN_OR_RETURN(scales.values, ReadActivationScales(tensors, attention + names->values, heads));
  return scales;
}

void IgnoreKvScales(TensorSet& tensors, const std::string& attention) {
  for (const Spelling& names : kSpellings) {
    tensors.Ignore(attention + names.keys);
    tensors.Ignore(attention + names.values);
  }
  // FP8 has no offsets, and queries and probabilities stay in floats.
  for (const char* name : {".k_zero_point", ".v_zero_point", ".k_proj.output_zero_point", ".v_proj.output_zero_point",
                           ".q_scale", ".q_zero_point", ".prob_scale"}) {
    tensors.Ignore(attention + name);
  }
}

}  // namespace vlmc::checkpoint
