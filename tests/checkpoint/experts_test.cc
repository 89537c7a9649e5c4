#include <numeric>

#include "absl/strings/str_cat.h"
#include "compiler/checkpoint/stack.h"
#include "tests/checkpoint/fixtures.h"
#include "tests/checkpoint/import_fixture.h"

namespace vlmc::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

RawTensor Counting(const Shape& shape) {
  std::vector<float> values(shape[0] * shape[1] * shape[2]);
  std::ranges::iota(values, 0);
  return Singles(shape, values);
}

// Of the second of two experts.
absl::StatusOr<Matrix> ReadFused(const RawTensors& tensors, Projection projection, int64_t outputs, int64_t inputs,
                                 std::string_view settings = "") {
  const Folder folder;
  folder.Write("model.safetensors", Safetensors(tensors));
  return OpenStored(folder.path(), Settings(folder, settings))
      .value()
      ->MatrixOf({.name = "e.1.m", .outputs = outputs, .inputs = inputs, .expert = Expert{"e", projection, 2, 1}});
}

TEST(FusedExperts, TheOtherTensorTellsTheAxesOfASquareOne) {
  // The hidden size is 2 and the inner size 1.
  RawTensors tensors = {{"e.gate_up_proj", Counting({2, 2, 2})}, {"e.down_proj", Counting({2, 2, 1})}};
  const auto read = [&](Projection projection, int64_t outputs, int64_t inputs) {
    return AllRows<float>(ReadFused(tensors, projection, outputs, inputs).value().values);
  };
  EXPECT_THAT(read(Projection::kGate, 1, 2), ElementsAre(4, 5));
  EXPECT_THAT(read(Projection::kUp, 1, 2), ElementsAre(6, 7));
  tensors["e.down_proj"] = Counting({2, 1, 2});
  EXPECT_THAT(read(Projection::kGate, 1, 2), ElementsAre(4, 6));
  EXPECT_THAT(read(Projection::kUp, 1, 2), ElementsAre(5, 7));

  // Both sizes are 2.
  tensors = {{"e.gate_up_proj", Counting({2, 4, 2})}, {"e.down_proj", Counting({2, 2, 2})}};
  EXPECT_THAT(read(Projection::kDown, 2, 2), ElementsAre(4, 5, 6, 7));
  tensors["e.gate_up_proj"] = Counting({2, 2, 4});
  EXPECT_THAT(read(Projection::kDown, 2, 2), ElementsAre(4, 6, 5, 7));
}

TEST(FusedExperts, BlockScalesAreSwappedWithTheirValues) {
  const RawTensors tensors = {{"e.gate_up_proj", Fp8Ones({2, 384, 256})},
                              {"e.gate_up_proj_scale_inv", Counting({2, 3, 2})},
                              {"e.down_proj", Fp8Ones({2, 128, 384})}};
  const Matrix up =
      ReadFused(tensors, Projection::kUp, 128, 384, R"("quant_method": "fp8", "weight_block_size": [128, 128])")
          .value();
  EXPECT_THAT(Rows<float>(up.groups.value().scales, 0, 1), ElementsAre(7, 9, 11));
  EXPECT_THAT(ErrorOf(ReadFused(tensors, Projection::kUp, 128, 384, R"("quant_method": "awq")")),
              HasSubstr("e.gate_up_proj_scale_inv scales fused experts"));
}

TEST(Stack, ReadsAcrossExpertsAndWidensMixedFloats) {
  const std::vector<Matrix> experts = {Read("", {{"m.weight", Singles({2, 1}, {1, 2})}}, 2, 1).value(),
                                       Read("", {{"m.weight", Halves({2, 1})}}, 2, 1).value(),
                                       Read("", {{"m.weight", Singles({2, 1}, {3, 4})}}, 2, 1).value()};
  EXPECT_THAT(Rows<float>(Stack("s", experts).value().values, 1, 4), ElementsAre(2, 0.5, 0.5, 3));
}

TEST(Stack, ExpertsWithoutAnOrderKeepTheirInputsInPlace) {
  const auto expert = [](const std::vector<uint32_t>& g_idx) {
    return Read(R"("quant_method": "gptq", "bits": 8, "group_size": 2)",
                {{"m.qweight", Words({1, 4}, {0, 0, 0, 0})},
                 {"m.qzeros", Words({2, 1}, {0, 0})},
                 {"m.scales", Halves({2, 4})},
                 {"m.g_idx", Words({4}, g_idx)}},
                4, 4)
        .value();
  };
  const Matrix stack = Stack("s", std::vector{expert({0, 0, 1, 1}), expert({1, 0, 1, 0})}).value();
  EXPECT_THAT(*stack.groups.value().order, ElementsAre(0, 1, 2, 3, 1, 3, 0, 2));
}

class Mixtral : public Import {
 protected:
  Mixtral() {
    std::erase_if(tensors_, [](const auto& tensor) { return tensor.first.contains(".mlp."); });
    InLayer("block_sparse_moe.gate", "weight") = Halves({2, 8});
    for (const char* module : {"0.w1", "0.w2", "0.w3", "1.w1", "1.w2", "1.w3"})
      OfExpert(module, "weight") = Halves({8, 8});
  }

  RawTensor& OfExpert(const std::string& module, const std::string& tensor) {
    return InLayer("block_sparse_moe.experts." + module, tensor);
  }

  void Quantize(const std::string& module, float input_scale) {
    OfExpert(module, "weight") = Fp8Ones({8, 8});
    OfExpert(module, "weight_scale") = Halves({});
    OfExpert(module, "input_scale") = Singles({}, {input_scale});
  }

  absl::StatusOr<ImportedModel> RunMixtral() {
    return Run(R"("architectures": ["MixtralForCausalLM"], "num_key_value_heads": 1, "intermediate_size": 8,
      "num_local_experts": 2, "quantization_config": {"quant_method": "fp8", "activation_scheme": "static"})");
  }
};

TEST_F(Mixtral, EachExpertHasItsOwnInputScale) {
  Quantize("0.w2", 2);
  Quantize("1.w2", 3);
  const ImportedModel model = RunMixtral().value();
  EXPECT_TRUE(mlir::succeeded(mlir::verify(*model.module)));
  EXPECT_THAT(Collect<vlm::QuantizeOp>(model, [&](vlm::QuantizeOp op) { return VectorOf(model, op.getScales()); }),
              ElementsAre(ElementsAre(2, 3)));
}

TEST_F(Mixtral, RefusesExpertsThatAreNotQuantizedAlike) {
  Quantize("1.w3", 2);
  EXPECT_THAT(ErrorOf(RunMixtral()),
              HasSubstr("experts.*.w3: expert 0 has floats, but expert 1 has fp8 in groups of 8 with static inputs"));
}

TEST_F(Mixtral, AnAdapterMergesOnlyIntoFloatExperts) {
  Adapt("model.layers.0.block_sparse_moe.experts.1.w2", 8, 8);
  EXPECT_EQ(ErrorOf(RunMixtral()), "no error");
  Quantize("0.w2", 2);
  Quantize("1.w2", 2);
  EXPECT_THAT(ErrorOf(RunMixtral()), HasSubstr("vlmc cannot adapt quantized experts"));
}

TEST_F(Mixtral, RoundingLeavesTheRouterAndTheHeadInFloats) {
  options_.quantization = kFp8ByChannel;
  std::vector<std::string> in_floats;
  const ImportedModel model = RunMixtral().value();
  model.module.get().walk([&](vlm::MatmulOp op) {
    if (!vlm::TakesFp8(op)) in_floats.emplace_back(vlm::NameOf(op.getLoc()));
  });
  EXPECT_THAT(in_floats, ElementsAre("model.layers.0.block_sparse_moe.gate", "lm_head"));
}

class Qwen3Moe : public Import {
 protected:
  absl::StatusOr<ImportedModel> RunQwen(std::string_view more) {
    options_.dummy_weights = true;
    return Run(absl::StrCat(R"("architectures": ["Qwen3MoeForCausalLM"], "num_key_value_heads": 1, )", more));
  }
};

TEST_F(Qwen3Moe, OnlySomeLayersMayHaveExperts) {
  const ImportedModel model =
      RunQwen(R"("num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3])").value();
  EXPECT_THAT(Collect<vlm::RouteOp>(model, [](vlm::RouteOp op) { return std::string(vlm::NameOf(op.getLoc())); }),
              ElementsAre("model.layers.1.mlp", "model.layers.5.mlp"));
}

TEST_F(Qwen3Moe, ReadsEitherKeyForTheCountAndRenormalisesOnlyIfAsked) {
  const auto routes = [&](std::string_view more) {
    return Collect<vlm::RouteOp>(RunQwen(more).value(), [](vlm::RouteOp op) {
      return std::pair(vlm::ColumnsOf(op.getLogits()), op.getRenormalize());
    });
  };
  EXPECT_THAT(routes(R"("num_experts": 9)"), ElementsAre(testing::Pair(9, false)));
  EXPECT_THAT(routes(R"("num_local_experts": 10, "norm_topk_prob": true)"), ElementsAre(testing::Pair(10, true)));
}

TEST_F(Qwen3Moe, RefusesCountsBeyondTheLimits) {
  EXPECT_THAT(ErrorOf(RunQwen(R"("num_experts": 513)")), HasSubstr("num_experts is 513, but an integer from 1 to 512"));
  EXPECT_THAT(ErrorOf(RunQwen(R"("num_experts_per_tok": 33)")), HasSubstr("is 33, but an integer from 1 to 32"));
  EXPECT_THAT(ErrorOf(RunQwen(R"("num_experts": 4)")), HasSubstr("is 8 by default, but an integer from 1 to 4"));
}

}  // namespace
}  // namespace vlmc::checkpoint
