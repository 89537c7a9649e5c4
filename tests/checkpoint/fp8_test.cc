// FP8 weights, as AutoFP8, transformers and compressed-tensors write them, and as --quantization makes them.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/checkpoint/fixtures.h"
#include "tests/checkpoint/import_fixture.h"

namespace vlmc::checkpoint {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// 448, 1, -2 and 2^-9.
RawTensor Literals() { return Raw<uint8_t>("F8_E4M3", {2, 2}, {0x7E, 0x38, 0xC0, 0x01}); }

std::string AutoFp8(std::string_view more) { return absl::StrCat(R"("quant_method": "fp8", )", more); }

std::string FloatQuantized(std::string_view weights, std::string_view inputs = "") {
  return absl::StrCat(R"("quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"all": {
    "targets": ["Linear"], "weights": {"type": "float", )",
                      weights, R"(}, "input_activations": )",
                      inputs.empty() ? "null" : absl::StrCat(R"({"type": "float", )", inputs, "}"), "}}");
}

TEST(Fp8, OneScaleMayHaveAnyRank) {
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{1, 1}}) {
    const Matrix matrix = Read(AutoFp8(R"("activation_scheme": "dynamic")"),
                               {{"m.weight", Literals()}, {"m.weight_scale", Halves(shape)}}, 2, 2)
                              .value();
    EXPECT_THAT(Dequantized(matrix), ElementsAre(224, 0.5, -1, 0x1p-10));
    EXPECT_EQ(matrix.rounding, InputRounding{.group_size = 2});
  }
}

TEST(Fp8, AStaticInputScaleGoesIntoTheWeightsScales) {
  const RawTensors tensors = {
      {"m.weight", Literals()}, {"m.weight_scale", Halves({1})}, {"m.input_scale", Singles({}, {4})}};
  for (const std::string& settings : {AutoFp8(R"("activation_scheme": "static")"),
                                      FloatQuantized(R"("strategy": "tensor")", R"("strategy": "tensor")")}) {
    const Matrix matrix = Read(settings, tensors, 2, 2).value();
    EXPECT_THAT(Dequantized(matrix), ElementsAre(896, 2, -4, 0x1p-8));
    EXPECT_EQ(matrix.rounding, InputRounding{.scales = {4}});
  }
}

TEST(Fp8, ChannelsMayHaveInputsInFloats) {
  const RawTensors tensors = {{"m.weight", Literals()}, {"m.weight_scale", Singles({2, 1}, {2, 512})}};
  const Matrix matrix = Read(FloatQuantized(R"("strategy": "channel")"), tensors, 2, 2).value();
  EXPECT_THAT(Dequantized(matrix), ElementsAre(896, 2, -1024, 1));
  EXPECT_FALSE(matrix.rounding);
  EXPECT_EQ(Read(FloatQuantized(R"("strategy": "channel")", R"("dynamic": true, "strategy": "token")"), tensors, 2, 2)
                .value()
                .rounding,
            InputRounding{.group_size = 2});
}

TEST(Fp8, BlockScalesMultiplyAndTheLastBlocksMayBeShort) {
  for (const auto& [settings, scales] :
       {std::pair{AutoFp8(R"("fmt": "e4m3", "weight_block_size": [128, 128])"), "m.weight_scale_inv"},
        {FloatQuantized(R"("strategy": "block", "block_structure": [128, 128])",
                        R"("dynamic": true, "strategy": "group", "group_size": 128)"),
         "m.weight_scale"}}) {
    const Matrix matrix =
        Read(settings, {{"m.weight", Fp8Ones({130, 260})}, {scales, Singles({2, 3}, {1, 2, 3, 4, 5, 6})}}, 130, 260)
            .value();
    EXPECT_THAT(Rows<float>(matrix.groups.value().scales, 127, 3), ElementsAre(1, 2, 3, 4, 5, 6, 4, 5, 6));
    EXPECT_EQ(Dequantized(matrix)[128], 2);
    EXPECT_EQ(matrix.rounding, InputRounding{.group_size = 128});
  }
}

TEST(Fp8, RefusesSettingsByName) {
  const std::string_view tensor = R"("strategy": "tensor")";
  for (const auto& [settings, message] : std::vector<std::pair<std::string, std::string>>{
           {AutoFp8(R"("fmt": "e5m2")"), R"(fmt is "e5m2", but vlmc supports only e4m3)"},
           {AutoFp8(R"("scale_fmt": "ue8m0")"), R"(scale_fmt is "ue8m0")"},
           {AutoFp8(R"("activation_scheme": "none")"), R"(activation_scheme is "none")"},
           {AutoFp8(R"("weight_block_size": [0, 128])"), "weight_block_size is [0,128]"},
           {AutoFp8(R"("weight_block_size": [1, 32])"), "only blocks of [ROWS, 128]"},
           {AutoFp8(R"("activation_scheme": "static")"), "m.input_scale is not among the tensors"},
           {FloatQuantized(R"("num_bits": 4)"), "weights.num_bits is 4"},
           {FloatQuantized(R"("symmetric": false)"), "weights.symmetric is false"},
           {FloatQuantized(R"("strategy": "group")"), R"(weights.strategy is "group")"},
           {FloatQuantized(R"("strategy": "block")"), "block_structure is missing"},
           {FloatQuantized(R"("strategy": "channel")"), "m.weight_scale is [1], but config.json implies [2, 1]"},
           {FloatQuantized(tensor, R"("strategy": "token")"), R"(input_activations.strategy is "token")"},
           {FloatQuantized(tensor, R"("dynamic": true, "strategy": "group", "group_size": 64)"), "group_size is 64"},
       }) {
    EXPECT_THAT(ErrorOf(Read(settings, {{"m.weight", Literals()}, {"m.weight_scale", Halves({1})}}, 2, 2)),
                HasSubstr(message));
  }
}

TEST(Fp8, RefusesTensorsByName) {
  const std::string settings = AutoFp8(R"("activation_scheme": "static")");
  RawTensors tensors = {{"m.weight", Literals()}, {"m.weight_scale", Halves({1})}};
  for (const float scale : {0.0F, -1.0F, 1e-40F, INFINITY, NAN}) {
    tensors["m.input_scale"] = Singles({1}, {scale});
    EXPECT_THAT(ErrorOf(Read(settings, tensors, 2, 2)),
                HasSubstr(absl::StrCat("m.input_scale holds ", scale, ", but a scale must be positive and finite")));
  }
  tensors["m.weight"].dtype = "F8_E5M2";
  EXPECT_THAT(ErrorOf(Read(settings, tensors, 2, 2)), HasSubstr("m.weight has type F8_E5M2, but F8_E4M3 is expected"));
}

TEST(Dummy, Fp8KeepsTheVarianceOfItsInput) {
  const Folder folder;
  const Matrix matrix = OpenDummy(folder.path(), Settings(folder, AutoFp8(R"("activation_scheme": "static")")))
                            .value()
                            ->MatrixOf({"m", 64, 512})
                            .value();
  double squares = 0;
  for (const float weight : Dequantized(matrix))
    squares += std::pow(weight / matrix.rounding.value().scales.front(), 2);
  // The one scale is random too, within a quarter of the ideal.
  EXPECT_NEAR(std::sqrt(squares / 64), 1, 0.26);
}

TEST(Rounding, ScalesAreTheSameWhicheverIsReadFirst) {
  const Folder folder;
  folder.Write("model.safetensors", Safetensors({{"m.weight", Singles({3, 3}, {-896, 2, 34, 0, 0, 0, 7, -3.5, 0})}}));
  for (const bool values_first : {true, false}) {
    const auto checkpoint = RoundWeights(OpenStored(folder.path(), Config()).value(), kFp8ByChannel);
    const Matrix matrix = checkpoint->MatrixOf({"m", 3, 3}).value();
    if (!values_first) {
      EXPECT_THAT(Rows<float>(matrix.groups.value().scales, 2, 1), ElementsAre(0x1p-6));
    }
    // 34 / 2 is halfway between 16 and 18.
    EXPECT_THAT(Dequantized(matrix), ElementsAre(-896, 2, 32, 0, 0, 0, 7, -3.5, 0));
    EXPECT_EQ(matrix.rounding, InputRounding{.group_size = 3});
  }
}

class Fp8Import : public Import {
 protected:
  void Quantize(const std::string& module, float input_scale) {
    InLayer(module, "weight") = Fp8Ones({8, 8});
    InLayer(module, "weight_scale") = Halves({});
    InLayer(module, "input_scale") = Singles({}, {input_scale});
  }

  static constexpr char kStatic[] = R"("quantization_config": {"quant_method": "fp8", "activation_scheme": "static"})";
};

TEST_F(Fp8Import, SiblingsShareTheirRoundedInputOnlyIfItsScaleIsTheSame) {
  Quantize("self_attn.q_proj", 2);
  Quantize("self_attn.k_proj", 3);
  Quantize("self_attn.v_proj", 2);
  const ImportedModel model = Run(kStatic).value();
  EXPECT_THAT(Collect<vlm::QuantizeOp>(model, [&](vlm::QuantizeOp op) { return VectorOf(model, op.getScales()); }),
              ElementsAre(ElementsAre(2), ElementsAre(3)));
  EXPECT_EQ(model.text->weight_format, "fp8, per tensor, static inputs");
}

TEST_F(Fp8Import, AnAdapterReadsTheUnroundedInput) {
  Quantize("self_attn.o_proj", 2);
  Adapt("model.layers.0.self_attn.o_proj", 8, 8);
  const ImportedModel model = Run(kStatic).value();
  EXPECT_THAT(Collect<vlm::AttentionOp>(model, [](vlm::AttentionOp op) { return llvm::range_size(op->getUsers()); }),
              ElementsAre(2));
}

class KvCache : public Import {
 protected:
  static constexpr char kHeads[] = R"("num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 2)";

  KvCache() { InLayer("self_attn.k_proj", "weight") = InLayer("self_attn.v_proj", "weight") = Halves({4, 8}); }

  // The divisors of keys and values, then the factors of queries and results.
  std::vector<std::vector<float>> Scales(const std::string& more = "") {
    const ImportedModel model = Run(kHeads + more).value();
    auto scales = Collect<vlm::QuantizeOp>(model, [&](vlm::QuantizeOp op) { return VectorOf(model, op.getScales()); });
    model.module.get().walk([&](vlm::BinaryOp op) {
      if (vlm::IsConstant(op.getRhs())) scales.push_back(VectorOf(model, op.getRhs()));
    });
    return scales;
  }
};

TEST_F(KvCache, ReadsEverySpellingOfItsScales) {
  const RawTensors plain = tensors_;
  for (const auto& [keys, values] : {std::pair{"k_scale", "v_scale"},
                                     {"attn.k_scale", "attn.v_scale"},
                                     {"k_proj.k_scale", "v_proj.v_scale"},
                                     {"k_proj.output_scale", "v_proj.output_scale"}}) {
    tensors_ = plain;
    InLayer("self_attn", keys) = Singles({}, {2});
    InLayer("self_attn", values) = Halves({1});
    EXPECT_THAT(Scales(), ElementsAre(ElementsAre(2), ElementsAre(0.5), Each(2), Each(0.5))) << keys;
  }
  tensors_ = plain;
  InLayer("self_attn", "kv_scale") = Singles({}, {3});
  EXPECT_THAT(Scales(), ElementsAre(ElementsAre(3), ElementsAre(3), Each(3), Each(3)));
}

TEST_F(KvCache, QueriesTakeTheScaleOfTheirKvHead) {
  InLayer("self_attn", "k_scale") = Singles({2, 1, 1}, {2, 3});
  InLayer("self_attn", "v_scale") = Singles({2, 1, 1}, {4, 5});
  EXPECT_THAT(Scales(), ElementsAre(ElementsAre(2, 3), ElementsAre(4, 5), ElementsAre(2, 2, 2, 2, 3, 3, 3, 3),
                                    ElementsAre(4, 4, 4, 4, 5, 5, 5, 5)));
}

TEST_F(KvCache, ASchemeOrTheFlagWithoutScalesMeansOnes) {
  const auto ones = ElementsAre(ElementsAre(1), ElementsAre(1));
  EXPECT_THAT(Scales(), ElementsAre());
  EXPECT_THAT(Scales(R"(, "quantization_config": {"quant_method": "fp8", "kv_cache_scheme": "static"})"), ones);
  EXPECT_THAT(Scales(R"(, "quantization_config": {"quant_method": "compressed-tensors", "format": "dense",
                          "kv_cache_scheme": {"type": "float", "num_bits": 8}})"),
              ones);
  options_.fp8_cache = true;
  EXPECT_THAT(Scales(), ones);
}

TEST_F(KvCache, RefusesBadScalesUnlessItIsSwitchedOff) {
  InLayer("self_attn", "v_scale") = Singles({1}, {0});
  EXPECT_THAT(ErrorOf(Run(kHeads)), HasSubstr("self_attn.k_scale is not among the tensors"));
  InLayer("self_attn", "k_scale") = Halves({3});
  EXPECT_THAT(ErrorOf(Run(kHeads)), HasSubstr("self_attn.k_scale is [3], but config.json implies [2]"));
  InLayer("self_attn", "k_scale") = Halves({1});
  EXPECT_THAT(ErrorOf(Run(kHeads)), HasSubstr("self_attn.v_scale holds 0"));
  options_.fp8_cache = false;
  EXPECT_THAT(Scales(), ElementsAre());
}

}  // namespace
}  // namespace vlmc::checkpoint
