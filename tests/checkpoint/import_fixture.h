#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/models/import.h"
#include "dialects/vlm.h"
#include "mlir/IR/Verifier.h"
#include "support/json.h"
#include "tests/checkpoint/fixtures.h"

namespace vlmc::checkpoint {

inline constexpr std::string_view kConfig =
    R"({"architectures": ["LlamaForCausalLM"], "vocab_size": 8, "hidden_size": 8,
  "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 1000})";
inline constexpr std::string_view kTokenizer = R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2}, "merges": []}})";

// A checkpoint of the three files that are needed.
class Import : public testing::Test {
 protected:
  Import() {
    folder_.Write("tokenizer.json", kTokenizer);
    for (const std::string name : {"model.embed_tokens", "lm_head"}) tensors_[name + ".weight"] = Halves({8, 8});
    tensors_["model.norm.weight"] = Halves({8});
    for (const char* name : {"input_layernorm", "post_attention_layernorm"}) InLayer(name, "weight") = Halves({8});
    for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"}) {
      InLayer(name, "weight") = Halves({8, 8});
    }
    for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) InLayer(name, "weight") = Halves({16, 8});
    InLayer("mlp.down_proj", "weight") = Halves({8, 16});
  }

  RawTensor& InLayer(const std::string& module, const std::string& tensor) {
    return tensors_["model.layers.0." + module + "." + tensor];
  }

  // `changes` are members of config.json.
  absl::StatusOr<ImportedModel> Run(const std::string& changes = "") {
    Json config = Json::parse(kConfig);
    config.update(Json::parse("{" + changes + "}"));
    folder_.Write("config.json", config.dump());
    folder_.Write("model.safetensors", Safetensors(tensors_));
    return ImportCheckpoint(folder_.path(), options_, context_);
  }

  template <typename Op, typename Describe>
  static auto Collect(const ImportedModel& model, Describe describe) {
    std::vector<std::invoke_result_t<Describe, Op>> found;
    model.module.get().walk([&](Op op) { found.push_back(describe(op)); });
    return found;
  }

  static std::vector<std::string> Keys(const ImportedModel& model) {
    return Collect<vlm::WeightOp>(model, [](vlm::WeightOp op) { return op.getKey().str(); });
  }

  // The values of an f32 vector that is a weight.
  static std::vector<float> VectorOf(const ImportedModel& model, mlir::Value weight) {
    std::vector<float> values(vlm::ColumnsOf(weight));
    model.weights->ReadRows(weight.getDefiningOp<vlm::WeightOp>().getKey(), 0, 1,
                            std::as_writable_bytes(std::span(values)));
    return values;
  }

  // Compiles in a LoRA of this module alone.
  void Adapt(const std::string& module, int64_t outputs, int64_t inputs) {
    folder_.Write("adapter_config.json", R"({"r": 1, "lora_alpha": 1})");
    folder_.Write("adapter_model.safetensors", Safetensors({{module + ".lora_A.weight", Halves({1, inputs})},
                                                            {module + ".lora_B.weight", Halves({outputs, 1})}}));
    options_.adapter = folder_.path();
  }

  std::vector<int64_t> Windows(const std::string& changes) {
    options_.dummy_weights = true;
    return Collect<vlm::AttentionOp>(
        Run(R"("num_hidden_layers": 3, "max_position_embeddings": 8192, )" + changes).value(),
        [](vlm::AttentionOp op) { return static_cast<int64_t>(op.getWindow()); });
  }

  // Operand 1 of the rope table is its frequencies, and 2 its axes.
  template <typename T>
  std::vector<T> RopeOperand(unsigned index, const std::string& changes) {
    return Collect<vlm::RopeTableOp>(
               Run(changes).value(),
               [&](vlm::RopeTableOp op) {
                 const auto values = op->getOperand(index).getDefiningOp<vlm::ConstantOp>().getValue().getValues<T>();
                 return std::vector<T>(values.begin(), values.end());
               })
        .front();
  }

  Folder folder_;
  RawTensors tensors_;
  ImportOptions options_{.name = "tiny"};
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
};

}  // namespace vlmc::checkpoint
