#include "compiler/models/families.h"

#include <algorithm>
#include <array>

#include "support/status.h"

namespace vlmc::models {
namespace {

constexpr std::array kFamilies = {
    Family{"LlamaForCausalLM", "llama", ReadLlama},
    Family{"MistralForCausalLM", "mistral", ReadMistral},
    Family{"MixtralForCausalLM", "mixtral", ReadMixtral},
    Family{"Qwen2ForCausalLM", "qwen2", ReadQwen2},
    Family{"Qwen3ForCausalLM", "qwen3", ReadQwen3},
    Family{"Qwen3MoeForCausalLM", "qwen3_moe", ReadQwen3Moe},
    Family{"Qwen2VLForConditionalGeneration", "qwen2_vl", ReadQwen2VlDecoder, ReadQwen2VlTower},
    Family{"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", ReadQwen2VlDecoder, ReadQwen25VlTower},
    Family{"Qwen3VLForConditionalGeneration", "qwen3_vl", ReadQwen3VlDecoder, ReadQwen3VlTower},
    Family{"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", ReadQwen3VlMoeDecoder, ReadQwen3VlTower},
    Family{"Idefics3ForConditionalGeneration", "idefics3", ReadSmolVlmDecoder, ReadSmolVlmTower},
    Family{"SmolVLMForConditionalGeneration", "smolvlm", ReadSmolVlmDecoder, ReadSmolVlmTower},
};

}  // namespace

absl::StatusOr<Family> FindFamily(const checkpoint::Config& config) {
  const std::string_view key = config.Spelling({"architectures", "model_type"});
  ASSIGN_OR_RETURN(const std::vector<std::string> names, config.Texts(key));
  std::string supported;
  for (const Family& family : kFamilies) {
    const std::string_view name = key == "model_type" ? family.model_type : family.architecture;
    if (std::ranges::find(names, name) != names.end()) return family;
    absl::StrAppend(&supported, supported.empty() ? "" : ", ", name);
  }
  return config.Refuse(key, absl::StrCat("vlmc supports only ", supported));
}

}  // namespace vlmc::models
