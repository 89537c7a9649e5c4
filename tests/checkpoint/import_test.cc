#include "compiler/models/import.h"

#include "dialects/vlm.h"
#include "mlir/IR/Verifier.h"
#include "support/json.h"
#include "tests/checkpoint/fixtures.h"
#include "tests/checkpoint/import_fixture.h"

namespace vlmc::checkpoint {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(Import, NeedsOnlyConfigWeightsAndTokenizer) {
  const ImportedModel model = Run().value();
  EXPECT_TRUE(mlir::succeeded(mlir::verify(*model.module)));
  EXPECT_EQ(Keys(model).size(), tensors_.size());
  EXPECT_THAT(
      Collect<vlm::MatmulOp>(model, [](auto op) { return llvm::cast<mlir::NameLoc>(op.getLoc()).getName().str(); }),
      Contains("model.layers.0.mlp.up_proj"));
  EXPECT_EQ(model.text->name, "tiny");
  EXPECT_EQ(model.text->weight_format, "f16");
  EXPECT_EQ(model.text->max_model_len, 1000);
  EXPECT_FALSE(model.text->explicit_max_model_len);
  EXPECT_EQ(model.text->chat_template, "");
  EXPECT_EQ(model.text->sampling->temperature, 1);
}

TEST_F(Import, DummyWeightsNeedOnlyTheConfig) {
  const Folder folder;
  folder.Write("config.json", kConfig);
  const ImportedModel model = ImportCheckpoint(folder.path(), {.dummy_weights = true}, context_).value();
  EXPECT_TRUE(model.dummy_weights);
  EXPECT_EQ(Keys(model), Keys(Run().value()));
}

TEST_F(Import, TextConfigComesFirstAndNullIsAbsent) {
  EXPECT_EQ(
      ErrorOf(Run(R"("hidden_size": 4, "head_dim": null, "text_config": {"hidden_size": 8.0, "vocab_size": null})")),
      "no error");
  EXPECT_EQ(Run(R"("architectures": null, "model_type": "mistral")").value().text->architecture, "MistralForCausalLM");
}

TEST_F(Import, ATiedHeadUsesItsOwnTensorIfThereIsOne) {
  EXPECT_THAT(Keys(Run(R"("tie_word_embeddings": true)").value()), Contains("lm_head.weight"));
  tensors_.erase("lm_head.weight");
  EXPECT_THAT(Keys(Run(R"("tie_word_embeddings": true, "text_config": {"tie_word_embeddings": false})").value()),
              Contains("model.embed_tokens.weight").Times(2));
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("lm_head.weight is not among the tensors"));
}

TEST_F(Import, SiblingsShareAnOrderOnlyIfItIsTheSame) {
  const auto quantize = [&](const std::string& module, const std::vector<uint32_t>& g_idx) {
    tensors_.erase("model.layers.0." + module + ".weight");
    InLayer(module, "qweight") = Words({1, 8}, std::vector<uint32_t>(8));
    InLayer(module, "qzeros") = Words({2, 1}, {0, 0});
    InLayer(module, "scales") = Halves({2, 8});
    InLayer(module, "g_idx") = Words({8}, g_idx);
  };
  quantize("self_attn.q_proj", {0, 1, 0, 1, 0, 1, 0, 1});
  quantize("self_attn.k_proj", {1, 0, 1, 0, 1, 0, 1, 0});
  quantize("self_attn.v_proj", {0, 1, 0, 1, 0, 1, 0, 1});
  quantize("self_attn.o_proj", {0, 1, 0, 1, 0, 1, 0, 1});
  const ImportedModel model =
      Run(R"("quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 4})").value();
  EXPECT_TRUE(mlir::succeeded(mlir::verify(*model.module)));
  EXPECT_THAT(Collect<vlm::PermuteColumnsOp>(model, [](auto op) { return llvm::range_size(op->getUsers()); }),
              ElementsAre(2, 1, 1));
  EXPECT_EQ(model.text->weight_format, "gptq int4, group 4");
}

TEST_F(Import, WindowsFollowEachFamilysRule) {
  const std::string mistral = R"("architectures": ["MistralForCausalLM"])";
  const std::string qwen = R"("architectures": ["Qwen2ForCausalLM"], "sliding_window": 9, "max_window_layers": 1)";
  EXPECT_THAT(Windows(R"("sliding_window": 9)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(Windows(mistral), ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(Windows(mistral + R"(, "sliding_window": null)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(Windows(qwen), ElementsAre(0, 0, 0));
  EXPECT_THAT(Windows(qwen + R"(, "use_sliding_window": true)"), ElementsAre(0, 9, 9));
  EXPECT_THAT(Windows(qwen + R"(, "use_sliding_window": true,
                      "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])"),
              ElementsAre(9, 0, 9));
}

TEST_F(Import, ReadsRopeAsEitherVersionSavesIt) {
  const std::string llama3 = R"("rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
                                "original_max_position_embeddings": 8192)";
  // From transformers 5.17: two frequencies kept, one blended and one slowed.
  const auto expected = ElementsAre(1.0F, 0.03760603F, 0.000524846F, 6.6478697e-06F);
  EXPECT_THAT(RopeOperand<float>(1, R"("rope_theta": 500000, "rope_scaling": {)" + llama3 + "}"), expected);
  EXPECT_THAT(RopeOperand<float>(1, R"("rope_parameters": {"rope_theta": 5e5, )" + llama3 + "}"), expected);
  EXPECT_THAT(RopeOperand<int32_t>(2, R"("rope_scaling": {"type": "mrope", "mrope_section": [1, 2, 1]})"),
              ElementsAre(0, 1, 1, 2));
}

TEST_F(Import, RefusesConfigsByKey) {
  for (const auto& [changes, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("architectures": ["GemmaForCausalLM"])",
            R"(config.json: architectures is ["GemmaForCausalLM"], but vlmc supports only LlamaForCausalLM, )"},
           {R"("architectures": null)", "architectures is missing"},
           {R"("hidden_act": "gelu")", R"(hidden_act is "gelu", but vlmc supports only silu)"},
           {R"("is_causal": false)", "is_causal is false"},
           {R"("per_layer_config": {"0": {}})", "vlmc supports only layers that are alike"},
           {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5, but vlmc supports only 1"},
           {R"("rope_scaling": {"type": "dynamic"}, "rope_parameters": {"rope_type": "default"})",
            R"(rope_scaling.type is "dynamic", but vlmc supports only default, linear)"},
           {R"("rope_parameters": {"rope_type": "llama3"})", "rope_parameters.factor is missing"},
           {R"("rope_parameters": {"full_attention": {}})", "only one rope for all layers"},
           {R"("rope_parameters": {"mrope_section": [1, 1, 1]})", "three counts that add up to 4"},
           {R"("hidden_size": null)", "hidden_size is missing, but an integer from 1 to 65536 is expected"},
           {R"("hidden_size": "8")", R"(hidden_size is "8")"},
           {R"("hidden_size": 8.5)", "hidden_size is 8.5"},
           {R"("num_hidden_layers": 1e9)", "but an integer from 1 to 512 is expected"},
           {R"("vocab_size": 18446744073709551615)", "vocab_size is 18446744073709551615"},
           {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
           {R"("num_attention_heads": 16)", "that makes heads of 0 columns"},
           {R"("head_dim": 7)", "head_dim is 7"},
           {R"("num_key_value_heads": 3)", "num_key_value_heads is 3, but it must divide num_attention_heads, 1"},
           {R"("rms_norm_eps": -1)", "rms_norm_eps is -1"},
           {R"("mlp_bias": 1)", "mlp_bias is 1, but true or false is expected"},
           {R"("architectures": ["MistralForCausalLM"], "layer_types": ["linear_attention"])", "only full_attention"},
           {R"("intermediate_size": 24)",
            "model.safetensors: model.layers.0.mlp.gate_proj.weight is [16, 8], but "
            "config.json implies [24, 8]; are both from one revision?"},
           {R"("num_hidden_layers": 2)", "model.layers.1.input_layernorm.weight is not among the tensors"},
       }) {
    EXPECT_THAT(ErrorOf(Run(changes)), HasSubstr(message));
  }
}

TEST_F(Import, RefusesAnUnusedTensorUnlessItIsHarmless) {
  InLayer("self_attn.rotary_emb", "inv_freq") = Halves({4});
  InLayer("mlp.down_proj", "bias") = Raw("F16", {8}, std::vector<uint16_t>(8));
  EXPECT_THAT(Keys(Run().value()), Not(Contains(HasSubstr("bias"))));
  InLayer("self_attn.q_proj", "bias") = Halves({8});
  InLayer("self_attn.k_proj", "bias") = Halves({8});
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("model.layers.0.self_attn.k_proj.bias and 1 more would go unused"));
}

TEST_F(Import, ChecksItsOptions) {
  options_.max_model_len = 100;
  EXPECT_TRUE(Run().value().text->explicit_max_model_len);
  options_.max_model_len = 1001;
  EXPECT_EQ(ErrorOf(Run()),
            "--max-model-len is 1001, but it must be from 1 to 1000, the model's max_position_embeddings; "
            "--allow-long-max-model-len lifts that");
  options_ = {.max_sequences = 0};
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("--max-num-seqs is 0"));
  options_ = {.max_batched_tokens = 1 << 20};
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("--max-num-batched-tokens is 1048576"));
}

TEST_F(Import, RefusesFoldersThatHoldNoModel) {
  const auto error = [&](const std::filesystem::path& path) { return ErrorOf(ImportCheckpoint(path, {}, context_)); };
  EXPECT_THAT(error(folder_.path() / "tokenizer.json"), HasSubstr("is not a folder"));
  EXPECT_THAT(error(folder_.path()), HasSubstr("has no config.json"));
  folder_.Write("config.json", "{");
  EXPECT_THAT(error(folder_.path()), HasSubstr("config.json: not valid JSON"));
  folder_.Write("config.json", "[]");
  EXPECT_THAT(error(folder_.path()), HasSubstr("config.json: expected a JSON object"));
  folder_.Write("adapter_config.json", "{}");
  EXPECT_THAT(error(folder_.path()), HasSubstr("holds an adapter"));
  EXPECT_EQ(ErrorOf(Run()), "no error") << "a merged model may keep the adapter's config";
}

TEST_F(Import, ChecksTheTokenizer) {
  folder_.Write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("tokenizer.json: is a Git LFS pointer"));
  folder_.Write("tokenizer.json", R"({"model": {"type": "Unigram"}})");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("tokenizer.json: "));
  folder_.Remove("tokenizer.json");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("tokenizer.json: is missing"));
  folder_.Write("tokenizer.json", kTokenizer);
  options_.dummy_weights = true;
  EXPECT_THAT(ErrorOf(Run(R"("vocab_size": 2)")), HasSubstr("has ids up to 2, but vocab_size in config.json is 2"));
}

TEST_F(Import, PicksTheChatTemplateAsTransformersDoes) {
  folder_.Write("tokenizer_config.json", R"({"chat_template": "inline"})");
  EXPECT_EQ(Run().value().text->chat_template, "inline");
  folder_.Write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
                                                               {"name": "default", "template": "named"}]})");
  EXPECT_EQ(Run().value().text->chat_template, "named");
  folder_.Write("chat_template.jinja", "file");
  EXPECT_EQ(Run().value().text->chat_template, "file");
  folder_.Write("chat_template.jinja", "{% if %}");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("chat_template.jinja: chat template, line 1"));
}

TEST_F(Import, StopsOnEveryEndTokenThatAFileNames) {
  folder_.Write("tokenizer_config.json", R"({"bos_token": {"content": "a"}, "eos_token": "b", "pad_token": null})");
  folder_.Write("generation_config.json", R"({"eos_token_id": [7, 5, 100]})");
  const ImportedModel model = Run(R"("eos_token_id": 4)").value();
  EXPECT_THAT(model.text->stop_token_ids, ElementsAre(1, 4, 5, 7));
  EXPECT_EQ(model.text->template_variables_json, R"({"bos_token":"a","eos_token":"b"})");
  folder_.Write("special_tokens_map.json", R"({"eos_token": "c"})");
  EXPECT_THAT(Run().value().text->stop_token_ids, ElementsAre(2, 5, 7));
}

TEST_F(Import, ReadsSamplingDefaults) {
  folder_.Write("generation_config.json",
                R"({"temperature": 0.5, "top_k": 20, "repetition_penalty": 2, "top_p": null})");
  const fb::SamplingDefaultsT sampling = *Run().value().text->sampling;
  EXPECT_EQ(sampling.temperature, 0.5);
  EXPECT_EQ(sampling.top_k, 20);
  EXPECT_EQ(sampling.repetition_penalty, 2);
  EXPECT_EQ(sampling.top_p, 1);
  folder_.Write("generation_config.json", R"({"top_p": 1.5})");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("generation_config.json: top_p is 1.5"));
  // vlmrun would refuse every request that left these defaults alone.
  folder_.Write("generation_config.json", R"({"temperature": 101})");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("temperature is 101, but a number from 0 to 100 is expected"));
  folder_.Write("generation_config.json", R"({"repetition_penalty": 0.005})");
  EXPECT_THAT(ErrorOf(Run()), HasSubstr("repetition_penalty is 0.005, but a number from 0.01 to 100 is expected"));
}

TEST_F(Import, ReadsFilesSavedOnWindows) {
  const std::string mark = "\xEF\xBB\xBF";
  folder_.Write("tokenizer.json", mark + std::string(kTokenizer) + "\r\n");
  folder_.Write("generation_config.json", mark + "{\r\n\"eos_token_id\": 3\r\n}\r\n");
  folder_.Write("chat_template.jinja", mark + "{% if x %}\r\n{% endif %}");
  const ImportedModel model = Run().value();
  EXPECT_THAT(model.text->stop_token_ids, ElementsAre(3));
  EXPECT_THAT(model.text->chat_template, testing::StartsWith("{% if"));
}

}  // namespace
}  // namespace vlmc::checkpoint
