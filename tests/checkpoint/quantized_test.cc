// The literal words and their meanings are what AutoAWQ, AutoGPTQ, GPTQModel and compressed-tensors write and read.
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/checkpoint/fixtures.h"

namespace vlmc::checkpoint {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint32_t kWord = 0x9F3A05C1;

std::string Gptq(std::string_view more) { return absl::StrCat(R"("quant_method": "gptq", )", more); }

// One word of inputs for each of one word of outputs.
RawTensors GptqSquare(int64_t side, uint32_t zeros) {
  return {{"m.qweight", Words({1, side}, std::vector(side, kWord))},
          {"m.qzeros", Words({1, 1}, {zeros})},
          {"m.scales", Halves({1, side})}};
}

std::vector<float> FirstRow(const Matrix& matrix) {
  std::vector<float> weights = Dequantized(matrix);
  weights.resize(matrix.values.shape[1]);
  return weights;
}

TEST(Awq, ReadsTheShuffledWord) {
  const Matrix matrix = Read(R"("quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": -1)",
                             {{"m.qweight", Words({1, 1}, {kWord})},
                              {"m.qzeros", Words({1, 1}, {0x87968798})},
                              {"m.scales", Halves({1, 8})}},
                             8, 1)
                            .value();
  EXPECT_THAT(AllRows(matrix.values), ElementsAre(1, 10, 12, 3, 5, 15, 0, 9));
  EXPECT_THAT(AllRows(matrix.groups.value().zeros.value()), ElementsAre(8, 6, 9, 9, 7, 7, 8, 8));
  EXPECT_THAT(Dequantized(matrix), ElementsAre(-3.5, 2, 1.5, -3, -1, 4, -4, 0.5));
}

std::string Compressed(std::string_view weights, std::string_view format = "pack-quantized") {
  return absl::StrCat(R"("quant_method": "compressed-tensors", "format": ")", format,
                      R"(", "config_groups": {"all": {"targets": ["Linear"], "weights": {)", weights, "}}}");
}

TEST(CompressedTensors, FieldsAreOffsetAndNotSigned) {
  const RawTensors tensors = {{"m.weight_packed", Words({1, 1}, {kWord})}, {"m.weight_scale", Halves({1, 1})}};
  EXPECT_THAT(Dequantized(Read(Compressed(R"("num_bits": 4)"), tensors, 1, 8).value()),
              ElementsAre(-3.5, 2, -1.5, -4, 1, -2.5, 3.5, 0.5));
  EXPECT_THAT(Dequantized(Read(Compressed(R"("num_bits": 8)"), tensors, 1, 4).value()),
              ElementsAre(32.5, -61.5, -35, 15.5));
}

TEST(CompressedTensors, ZerosArePackedAlongOutputs) {
  const Matrix matrix = Read(Compressed(R"("num_bits": 4, "symmetric": false, "group_size": 4)"),
                             {{"m.weight_packed", Words({3, 1}, {0, 0, 0})},
                              {"m.weight_scale", Halves({3, 2})},
                              {"m.weight_zero_point", Words({1, 2}, {0x321, 0xCBA})}},
                             3, 8)
                            .value();
  EXPECT_THAT(AllRows(matrix.groups.value().zeros.value()), ElementsAre(1, 10, 2, 11, 3, 12));
}

TEST(CompressedTensors, UnpackedBytesAreSignedAndMayShareOneScale) {
  const Matrix matrix = Read(Compressed(R"("num_bits": 8, "symmetric": false, "strategy": "tensor")", "int-quantized"),
                             {{"m.weight", Raw<int8_t>("I8", {2, 2}, {-128, 127, 0, -3})},
                              {"m.weight_scale", Halves({1})},
                              {"m.weight_zero_point", Raw<int8_t>("I8", {1}, {-3})},
                              {"m.input_scale", Halves({1})}},
                             2, 2)
                            .value();
  EXPECT_THAT(Dequantized(matrix), ElementsAre(-62.5, 65, 1.5, 0));
}

TEST(Gptq, ReadsFourBitsInBothVersions) {
  for (const auto& [format, zeros] : {std::pair{R"("format": null)", 0x77777777U},
                                      {R"("checkpoint_format": "gptq")", 0x77777777U},
                                      {R"("checkpoint_format": "gptq_v2")", 0x88888888U},
                                      {R"("format": "gptq_v2")", 0x88888888U}}) {
    const Matrix matrix =
        Read(Gptq(absl::StrCat(R"("bits": 4, "sym": true, )", format)), GptqSquare(8, zeros), 8, 8).value();
    EXPECT_EQ(matrix.values.type, Scalar::kU4);
    EXPECT_THAT(Rows(matrix.values, 7, 1), ElementsAre(1, 12, 5, 0, 10, 3, 15, 9));
    EXPECT_THAT(FirstRow(matrix), ElementsAre(-3.5, 2, -1.5, -4, 1, -2.5, 3.5, 0.5));
  }
}

TEST(Gptq, ReadsEightBitsInBothVersions) {
  for (const auto& [format, zeros] : {std::pair{"gptq", 0x7F7F7F7FU}, {"gptq_v2", 0x80808080U}}) {
    const Matrix matrix =
        Read(Gptq(absl::StrCat(R"("bits": 8, "sym": true, "format": ")", format, "\"")), GptqSquare(4, zeros), 4, 4)
            .value();
    EXPECT_EQ(matrix.values.type, Scalar::kU8);
    EXPECT_THAT(Rows(matrix.values, 0, 1), ElementsAre(193, 5, 58, 159));
    EXPECT_THAT(FirstRow(matrix), ElementsAre(32.5, -61.5, -35, 15.5));
  }
}

TEST(Gptq, AZeroOfZeroBorrowsFromItsNeighbour) {
  const Matrix matrix = Read(Gptq(R"("bits": 4, "sym": false)"), GptqSquare(8, 0x77776F77), 8, 8).value();
  EXPECT_THAT(AllRows(matrix.groups.value().zeros.value()), ElementsAre(8, 8, 0, 8, 8, 8, 8, 8));
}

TEST(Gptq, NamesTheRightVersionOfAMislabelledFile) {
  EXPECT_THAT(ErrorOf(Read(Gptq(R"("bits": 4, "sym": true)"), GptqSquare(8, 0x88888888), 8, 8)),
              HasSubstr(R"(m.qzeros holds zero points other than 8, but the config says sym; if it is mislabelled, )"
                        R"(set checkpoint_format to "gptq_v2")"));
  EXPECT_THAT(ErrorOf(Read(Gptq(R"("bits": 4, "sym": true, "format": "gptq_v2")"), GptqSquare(8, 0x77777777), 8, 8)),
              HasSubstr(R"(set checkpoint_format to "gptq")"));
  EXPECT_THAT(ErrorOf(Read(Gptq(R"("bits": 4, "sym": true)"), GptqSquare(8, 0x77776F77), 8, 8)),
              HasSubstr("set sym to false"));
}

// Groups of 3, 3 and 2 inputs.
absl::StatusOr<Matrix> ReadGrouped(const std::vector<uint32_t>& g_idx) {
  RawTensors tensors = GptqSquare(8, 0);
  tensors["m.qzeros"] = Words({3, 1}, {0x00000000, 0x11111111, 0x22222222});
  tensors["m.scales"] = Halves({3, 8});
  if (!g_idx.empty()) tensors["m.g_idx"] = Words({8}, g_idx);
  return Read(Gptq(R"("bits": 4, "group_size": 3, "desc_act": true)"), tensors, 8, 8);
}

TEST(Gptq, ActOrderSortsInputsStablyByGroup) {
  const Matrix matrix = ReadGrouped({2, 0, 1, 0, 1, 2, 1, 0}).value();
  const Groups& groups = matrix.groups.value();
  EXPECT_THAT(AllRows<int32_t>(OrderWeight("m", groups.order)), ElementsAre(1, 3, 7, 2, 4, 6, 0, 5));
  EXPECT_THAT(Rows(matrix.values, 0, 1), ElementsAre(12, 0, 9, 5, 10, 15, 1, 3));
  EXPECT_THAT(Rows(groups.zeros.value(), 5, 1), ElementsAre(1, 2, 3));
}

TEST(Gptq, SortedGroupsNeedNoOrder) {
  EXPECT_EQ(ReadGrouped({0, 0, 0, 1, 1, 1, 2, 2}).value().groups.value().order, nullptr);
}

TEST(Gptq, RefusesGroupsOfOtherSizes) {
  for (const std::vector<uint32_t>& g_idx : std::vector<std::vector<uint32_t>>{
           {0, 0, 0, 0, 1, 1, 2, 2}, {0, 0, 1, 1, 1, 2, 2, 2}, {0, 0, 0, 1, 1, 1, 2, 3}, {0, 0, 0, 1, 1, 1, 2, ~0U}}) {
    EXPECT_THAT(ErrorOf(ReadGrouped(g_idx)), HasSubstr("m.g_idx does not split 8 inputs into groups of 3"));
  }
  EXPECT_THAT(ErrorOf(ReadGrouped({})), HasSubstr("m.g_idx is not among the tensors"));
}

TEST(Gptq, TheFirstDynamicRuleThatMatchesFromTheStartWins) {
  const std::string settings = Gptq(R"("bits": 4, "dynamic": {"z?$": {"bits": 4}, "+:[m]": {"bits": 8}, "-:.*": {}})");
  EXPECT_EQ(Read(settings, GptqSquare(4, 0), 4, 4).value().values.type, Scalar::kU8);
}

TEST(Gptq, TensorsDecideWhetherAModuleIsQuantized) {
  EXPECT_FALSE(Read(Gptq(R"("bits": 4)"), {{"m.weight", Halves({8, 8})}}, 8, 8).value().groups);
  EXPECT_TRUE(Read(Gptq(R"("bits": 4, "dynamic": {"-:m": {}})"), GptqSquare(8, 0), 8, 8).value().groups);
}

TEST(Gptq, ReadsSettingsFromTheirOwnFile) {
  const Folder folder;
  folder.Write("quantize_config.json", R"({"bits": 8, "group_size": -1, "desc_act": true})");
  EXPECT_EQ(ReadQuantization(folder.path(), Config()).value().format->Describe(), "gptq int8, per channel, act-order");
}

TEST(Quantization, RefusesByName) {
  for (const auto& [settings, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("quant_method": "fbgemm_fp8")",
            R"(quantization_config.quant_method is "fbgemm_fp8", but vlmc supports only awq, gptq, fp8)"},
           {R"("quant_method": "compressed-tensors")", "config_groups is missing"},
           {Compressed(R"("type": "float", "num_bits": 8)"),
            R"(format is "pack-quantized", but vlmc supports only float-quantized)"},
           {Compressed(R"("num_bits": 3)"), "num_bits is 3"},
           {Compressed(R"("num_bits": 8, "strategy": "block")"), R"(strategy is "block")"},
           {Compressed(R"("num_bits": 4)", "marlin-24"), R"(format is "marlin-24")"},
           {Compressed(R"("num_bits": 4)") + R"(, "kv_cache_scheme": {"num_bits": 8})",
            R"(kv_cache_scheme.type is "int" by default)"},
           {Compressed(R"("num_bits": 4)") + R"(, "transform_config": {"config_groups": {}})", "transform_config is"},
           {Compressed(R"("num_bits": 4)") + R"(, "sparsity_config": {"format": "sparse-24-bitmask"})",
            "sparse-24-bitmask"},
           {R"("quant_method": "bitsandbytes")", R"(quant_method is "bitsandbytes")"},
           {R"("bits": 4)", "quant_method is missing"},
           {R"("quant_method": "awq", "version": "gemv")", R"(version is "gemv", but vlmc supports only gemm)"},
           {R"("quant_method": "awq", "version": "gemv_fast")", R"(version is "gemv_fast")"},
           {R"("quant_method": "awq", "format": "marlin")", R"(format is "marlin")"},
           {R"("quant_method": "awq", "bits": 8)", "bits is 8, but vlmc supports AWQ only with 4 bits"},
           {R"("quant_method": "awq", "group_size": 3)", "AWQ needs multiples of 8 and of 3"},
           {Gptq(R"("bits": 4, "checkpoint_format": "marlin")"), R"("marlin", but vlmc supports only gptq, gptq_v2)"},
           {Gptq(R"("bits": 4, "format": "bitblas")"), R"(format is "bitblas")"},
           {Gptq(R"("bits": 4, "format": "gptq_p")"), R"(format is "gptq_p")"},
           {Gptq(R"("bits": 4, "is_marlin_format": true)"), "is_marlin_format is true"},
           {Gptq(R"("bits": 3)"), "bits is 3, but vlmc supports GPTQ only with 4 or 8 bits"},
           {Gptq(R"("bits": 4, "pack_dtype": "int16")"), R"(pack_dtype is "int16")"},
           {Gptq(R"("bits": 4, "group_size": 0)"), "group_size is 0"},
           {Gptq(R"("bits": 4, "dynamic": {"m": {"bits": 2}})"), "dynamic.m.bits is 2"},
           {Gptq(R"("bits": 4, "dynamic": {"(": {}})"), "`(` is not a regular expression"},
           {"", "m.qweight is quantized, but config.json has no quantization_config"},
       }) {
    EXPECT_THAT(ErrorOf(Read(settings, GptqSquare(8, 0), 8, 8)), HasSubstr(message));
  }
}

// Sizes that leave a remainder after whole tiles, in both directions.
class Windows : public testing::Test {
 protected:
  static constexpr int64_t kOutputs = 168;
  static constexpr int64_t kInputs = 216;
  static constexpr int64_t kGroups = 27;

  std::vector<uint32_t> RandomWords(int64_t count) {
    std::vector<uint32_t> words(count);
    for (uint32_t& word : words) word = random_();
    return words;
  }

  template <typename T, typename Expected>
  static void ExpectRows(const Weight& weight, Expected expected) {
    for (const auto& [first, count] : {std::pair{0, 168}, {64, 64}, {3, 70}, {167, 1}, {9, 0}}) {
      std::vector<T> rows;
      for (int64_t row = first; row < first + count; ++row) {
        for (int64_t column = 0; column < weight.shape[1]; ++column) rows.push_back(expected(row, column));
      }
      EXPECT_EQ(Rows<T>(weight, first, count), rows) << weight.key << " from row " << first;
    }
  }

 private:
  std::mt19937 random_{1};
};

TEST_F(Windows, AwqRowsComeFromAnyRange) {
  const std::vector<uint32_t> values = RandomWords(kInputs * kOutputs / 8);
  const std::vector<uint32_t> zeros = RandomWords(kGroups * kOutputs / 8);
  const std::vector<uint32_t> scales = RandomWords(kGroups * kOutputs / 2);
  const Matrix matrix = Read(R"("quant_method": "awq", "group_size": 8)",
                             {{"m.qweight", Words({kInputs, kOutputs / 8}, values)},
                              {"m.qzeros", Words({kGroups, kOutputs / 8}, zeros)},
                              {"m.scales", Raw("BF16", {kGroups, kOutputs}, scales)}},
                             kOutputs, kInputs)
                            .value();
  const auto nibble = [](const std::vector<uint32_t>& words, int64_t n, int64_t k) {
    return words[(k * kOutputs + n) / 8] >> (n % 2 * 16 + n % 8 / 2 * 4) & 15;
  };
  ExpectRows<uint8_t>(matrix.values, [&](int64_t n, int64_t k) { return nibble(values, n, k); });
  ExpectRows<uint8_t>(matrix.groups.value().zeros.value(), [&](int64_t n, int64_t g) { return nibble(zeros, n, g); });
  ExpectRows<uint16_t>(matrix.groups.value().scales,
                       [&](int64_t n, int64_t g) { return scales[(g * kOutputs + n) / 2] >> (n % 2 * 16); });
}

TEST_F(Windows, GptqRowsComeFromAnyRange) {
  for (const int64_t bits : {4, 8}) {
    const int64_t per_word = 32 / bits;
    const std::vector<uint32_t> values = RandomWords(kInputs * kOutputs / per_word);
    const std::vector<uint32_t> zeros = RandomWords(kGroups * kOutputs / per_word);
    const std::vector<uint32_t> scales = RandomWords(kGroups * kOutputs);
    const Matrix matrix = Read(Gptq(absl::StrCat(R"("format": "gptq_v2", "group_size": 8, "bits": )", bits)),
                               {{"m.qweight", Words({kInputs / per_word, kOutputs}, values)},
                                {"m.qzeros", Words({kGroups, kOutputs / per_word}, zeros)},
                                {"m.scales", Raw("F32", {kGroups, kOutputs}, scales)}},
                               kOutputs, kInputs)
                              .value();
    const auto field = [&](uint32_t word, int64_t index) {
      return word >> (index % per_word * bits) & ((1 << bits) - 1);
    };
    ExpectRows<uint8_t>(matrix.values,
                        [&](int64_t n, int64_t k) { return field(values[k / per_word * kOutputs + n], k); });
    ExpectRows<uint8_t>(matrix.groups.value().zeros.value(),
                        [&](int64_t n, int64_t g) { return field(zeros[(g * kOutputs + n) / per_word], n); });
    ExpectRows<uint32_t>(matrix.groups.value().scales, [&](int64_t n, int64_t g) { return scales[g * kOutputs + n]; });
  }
}

TEST(Dummy, LayersAreAlikeAndKeepTheVarianceOfTheirInput) {
  const Folder folder;
  folder.Write("quantize_config.json", R"({"bits": 4, "sym": true, "dynamic": {"-:.*skipped": {}}})");
  const auto checkpoint = OpenDummy(folder.path(), Config()).value();
  const Matrix first = checkpoint->MatrixOf({"layers.0.m", 64, 512}).value();
  const Matrix second = checkpoint->MatrixOf({"layers.1.m", 64, 512}).value();
  const std::vector<float> weights = Dequantized(first);
  EXPECT_EQ(weights, Dequantized(second));
  EXPECT_NE(Rows(first.values, 0, 1), Rows(first.values, 1, 1));
  EXPECT_EQ(Rows(first.values, 3, 2).back(), Rows(first.values, 4, 1).back());
  EXPECT_THAT(AllRows(first.groups.value().zeros.value()), Each(8));
  double squares = 0;
  for (const float weight : weights) squares += weight * weight;
  // Fifteen levels have 7/8 of the variance of the range that they sample.
  EXPECT_NEAR(squares / 64, 0.875, 0.1);
  EXPECT_FALSE(checkpoint->MatrixOf({"layers.0.skipped", 64, 512}).value().groups);
  EXPECT_FALSE(checkpoint->MatrixOf({"lm_head", 64, 512}).value().groups);
}

}  // namespace
}  // namespace vlmc::checkpoint
