// Packs weights as the compiler does, and multiplies them as the runtime does.
#include "runtime/cpu/matmul.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "codegen/cpu/panel_weight.h"
#include "dialects/vlm.h"
#include "runtime/cpu/matmul_tile.h"
#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

// A stack of random matrices of one shape, both packed and as the floats that it stands for.
class RandomWeight final : public WeightSource {
 public:
  explicit RandomWeight(const WeightLayout& shape, int64_t stacked = 1)
      : values(Normal(stacked * shape.rows * shape.columns, 1)) {
    context_.loadDialect<vlm::VlmDialect>();
    const int64_t rows = stacked * shape.rows;
    const bool integers = HasZeros(shape.type);
    panels_ = {.values = Add("values", shape.type, rows, shape.columns,
                             integers ? Levels(shape.type, values) : RoundTo(shape.type, values)),
               .stacked = stacked};
    if (IsQuantized(shape.type)) {
      const int64_t groups = shape.Groups();
      std::vector<float> scales = Normal(rows * groups, 2, 0.1F);
      std::vector<float> zeros(scales.size());
      panels_->quantization = {
          .scales = Add("scales", shape.scale_type, rows, groups, RoundTo(shape.scale_type, scales)),
          .group_size = shape.group_size};
      if (integers) panels_->quantization->zeros = Add("zeros", shape.type, rows, groups, Levels(shape.type, zeros));
      for (int64_t index = 0; index < std::ssize(values); ++index) {
        const int64_t group = index / shape.columns * groups + index % shape.columns / shape.group_size;
        values[index] = (values[index] - zeros[group]) * scales[group];
      }
    }
    Pack();
  }

  // Changes a byte of the stored values, but not `values`.
  void Overwrite(int64_t index, std::byte value) {
    stored_["values"][index] = value;
    Pack();
  }

  void ReadRows(std::string_view key, int64_t first, int64_t count, std::span<std::byte> out) const override {
    std::copy_n(&stored_.at(std::string(key))[first * out.size() / count], out.size(), out.begin());
  }

  std::vector<float> Multiply(std::span<float> input, Rounding rounding, ThreadPool& pool, Experts experts = {}) const {
    const WeightLayout& layout = weight.layout;
    const int64_t rows = std::ssize(input) / layout.columns;
    std::vector<std::byte> scratch(rows * layout.ScratchRowBytes(), std::byte{0xFF});  // NaN in every float type.
    std::vector<float> result(rows * layout.rows, NAN);
    const Matrix matrix = {reinterpret_cast<std::byte*>(input.data()), Type::kF32, layout.columns, layout.columns};
    Matmul{weight, rounding, matrix, scratch.data(), result.data(), experts}.Run(rows, pool);
    return result;
  }

  std::vector<float> values;
  Weight weight;

 private:
  // Fills `values` with random integers, and returns them as bytes.
  static std::vector<std::byte> Levels(Type type, std::vector<float>& values) {
    std::mt19937 random(values.size());
    for (float& value : values) value = static_cast<float>(random() % (1U << BitsOf(type)));
    return RoundTo(Type::kU8, values);
  }

  void Pack() {
    const PackedWeight packed = panels_->Packed();
    packed_.assign(packed.bytes, std::byte{0});
    for (int64_t offset = 0; offset < packed.bytes; offset += packed.block_bytes) {
      packed.pack(offset / packed.block_bytes,
                  std::span(packed_).subspan(offset, std::min(packed.block_bytes, packed.bytes - offset)));
    }
    weight = {panels_->Layout(), packed_.data()};
  }

  Constant Add(const std::string& key, Type type, int64_t rows, int64_t columns, std::vector<std::byte> bytes) {
    stored_[key] = std::move(bytes);
    mlir::OpBuilder builder(&context_);
    const std::array<mlir::Type, 6> elements = {builder.getF32Type(),
                                                builder.getF16Type(),
                                                builder.getBF16Type(),
                                                builder.getIntegerType(8, false),
                                                builder.getIntegerType(4, false),
                                                builder.getType<mlir::Float8E4M3FNType>()};
    const auto tensor = mlir::RankedTensorType::get({rows, columns}, elements[static_cast<int>(type)]);
    mlir::OwningOpRef<vlm::WeightOp> op = vlm::WeightOp::create(builder, builder.getUnknownLoc(), tensor, key);
    return {op->getResult(), *this};
  }

  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  std::map<std::string, std::vector<std::byte>> stored_;
  std::optional<PanelWeight> panels_;
  std::vector<std::byte> packed_;
};

struct Case {
  WeightLayout shape;
  Rounding rounding;
};

constexpr std::array kCases = {
    Case{{Type::kF32, 37, 45, 45}, Rounding::kNone},
    Case{{Type::kF32, 1, 1, 1}, Rounding::kNone},
    Case{{Type::kF16, 50, 64, 64}, Rounding::kNone},
    Case{{Type::kF16, 9, 27, 27}, Rounding::kF16},
    Case{{Type::kBf16, 33, 7, 7}, Rounding::kNone},
    Case{{Type::kBf16, 135, 51, 51}, Rounding::kBf16},
    Case{{Type::kU8, 35, 70, 16, Type::kF32}, Rounding::kNone},
    Case{{Type::kU8, 20, 43, 43, Type::kF16}, Rounding::kBf16},
    Case{{Type::kU4, 131, 50, 17, Type::kF16}, Rounding::kNone},
    Case{{Type::kU4, 20, 30, 128, Type::kF32}, Rounding::kNone},
    Case{{Type::kU4, 34, 64, 32, Type::kF16}, Rounding::kInt8},
    Case{{Type::kU4, 19, 41, 16, Type::kF32}, Rounding::kInt8},
    Case{{Type::kU4, 40, 201, 128, Type::kBf16}, Rounding::kInt8},
    Case{{Type::kU4, 7, 100, 45, Type::kBf16}, Rounding::kInt8},
    Case{{Type::kF8, 135, 51, 51, Type::kF32}, Rounding::kNone},
    Case{{Type::kF8, 33, 300, 128, Type::kF32}, Rounding::kBf16},
    Case{{Type::kF8, 9, 29, 13, Type::kBf16}, Rounding::kF16},
};
// Twelve rows fill a tile, and the other eleven take every smaller kernel.
constexpr int64_t kRows = 23;

// Rounds a row as the kernel should, and gives what each value may be off by where a tie could go either way.
std::vector<float> RoundRow(const WeightLayout& layout, Rounding rounding, std::vector<float>& row) {
  std::vector<float> slack(row.size());
  if (rounding == Rounding::kF16) RoundTo(Type::kF16, row);
  if (rounding == Rounding::kBf16) RoundTo(Type::kBf16, row);
  for (int64_t begin = 0, end = 0; rounding == Rounding::kInt8 && begin < layout.columns; begin = end) {
    end = std::min({begin + kBlockColumns, RoundUp(begin + 1, layout.group_size), layout.columns});
    float step = 0;
    for (int64_t column = begin; column < end; ++column) step = std::max(step, std::abs(row[column]) / 127);
    for (int64_t column = begin; column < end; ++column) {
      const double steps = static_cast<double>(row[column]) / step;
      if (0.5 - std::abs(steps - std::round(steps)) < 2 * 127 * kRoundoff) slack[column] = step;
      row[column] = static_cast<float>(std::round(steps) * step);
    }
  }
  return slack;
}

VLMC_ON_EACH_TARGET(MatmulTest);

void ExpectScalarProducts(int64_t rows, const Experts& experts) {
  ThreadPool pool(1);
  for (const auto& [shape, rounding] : kCases) {
    SCOPED_TRACE(testing::Message() << shape.rows << " x " << shape.columns);
    const RandomWeight random(shape, experts.count);
    std::vector<float> input = Normal(rows * shape.columns, 3);
    const std::vector<float> result = random.Multiply(input, rounding, pool, experts);
    for (int64_t row = 0; row < rows; ++row) {
      std::vector<float> x(input.begin() + row * shape.columns, input.begin() + (row + 1) * shape.columns);
      const std::vector<float> slack = RoundRow(random.weight.layout, rounding, x);
      for (int64_t output = 0; output < shape.rows; ++output) {
        double expected = 0;
        double tolerance = 0;
        for (int64_t column = 0; column < shape.columns; ++column) {
          const double weight = random.values[(experts.Of(row) * shape.rows + output) * shape.columns + column];
          expected += x[column] * weight;
          // The bound of any f32 sum of so many products, whose weights may be scaled before or after it.
          const double roundoffs = static_cast<double>(shape.columns + 2) * kRoundoff;
          tolerance += std::abs(weight) * (roundoffs * std::abs(x[column]) + slack[column]);
        }
        ASSERT_NEAR(result[row * shape.rows + output], expected, tolerance) << row << ", " << output;
      }
    }
  }
}

TEST_P(MatmulTest, MatchesAScalarProduct) { ExpectScalarProducts(kRows, {}); }

std::vector<int32_t> RowsOfExperts(std::initializer_list<int> counts) {
  std::vector<int32_t> experts;
  for (int32_t expert = 0; const int count : counts) experts.insert(experts.end(), count, expert++);
  return experts;
}

TEST_P(MatmulTest, MultipliesEachRowByItsExpert) {
  const std::vector<int32_t> experts = RowsOfExperts({0, 1, 13, 0, 2});
  ExpectScalarProducts(std::ssize(experts), {experts.data(), 5});
}

TEST_P(MatmulTest, ARowOfAnExpertHasTheSameBitsAloneAndInAThreadedBatch) {
  const std::vector<int32_t> experts = RowsOfExperts({5, 0, 9 * kRows, 1});
  ThreadPool one(1);
  ThreadPool three(3);
  for (const auto& [shape, rounding] : kCases) {
    const RandomWeight random(shape, 4);
    std::vector<float> input = Normal(std::ssize(experts) * shape.columns, 4);
    std::vector<float> joined;
    for (size_t row = 0; row < experts.size(); ++row) {
      const auto alone = std::span(input).subspan(row * shape.columns, shape.columns);
      joined.append_range(random.Multiply(alone, rounding, one, {&experts[row], 4}));
    }
    EXPECT_EQ(joined, random.Multiply(input, rounding, three, {experts.data(), 4}));
  }
}

TEST_P(MatmulTest, WidensEveryFp8WeightAndPassesNanOn) {
  constexpr int kCodes = 256;
  ThreadPool pool(1);
  RandomWeight random({Type::kF8, kCodes, 1, 1, Type::kBf16});
  std::vector<float> input = {1};
  const auto products_with = [&](auto code_of) {
    for (int row = 0; row < kCodes; ++row) random.Overwrite(row, static_cast<std::byte>(code_of(row)));
    return random.Multiply(input, Rounding::kNone, pool);
  };
  const std::vector<float> scales = products_with([](int) { return ToFp8(1); });
  const std::vector<float> products = products_with(std::identity());
  for (int code = 0; code < kCodes; ++code) {
    EXPECT_THAT(products[code], testing::NanSensitiveFloatNear(scales[code] * FromFp8(code), 0)) << code;
  }
}

TEST_P(MatmulTest, ARowHasTheSameBitsAloneAndInAThreadedBatch) {
  constexpr int64_t kManyRows = 9 * kRows;  // More than one task takes.
  ThreadPool one(1);
  ThreadPool three(3);
  for (const auto& [shape, rounding] : kCases) {
    const RandomWeight random(shape);
    std::vector<float> input = Normal(kManyRows * shape.columns, 4);
    const std::vector<float> batched = random.Multiply(input, rounding, three);
    for (const int64_t rows : {int64_t{1}, kRows}) {
      std::vector<float> joined;
      for (int64_t row = 0; row < kManyRows; row += rows) {
        const auto part = std::span(input).subspan(row * shape.columns, rows * shape.columns);
        std::ranges::copy(random.Multiply(part, rounding, one), std::back_inserter(joined));
      }
      EXPECT_EQ(joined, batched);
    }
  }
}

TEST_P(MatmulTest, ReadsEachRowBackExactly) {
  for (const Case& each : kCases) {
    const RandomWeight random(each.shape);
    std::vector<float> rows(random.values.size());
    for (int64_t row = 0; row < each.shape.rows; ++row) random.weight.ReadRow(row, &rows[row * each.shape.columns]);
    EXPECT_EQ(rows, random.values);
  }
}

TEST_P(MatmulTest, Int8KeepsZerosAndPassesNanOn) {
  constexpr int64_t kColumns = 64;
  ThreadPool pool(1);
  const RandomWeight random({Type::kU4, 1, kColumns, 32, Type::kF16});
  std::vector<float> input(3 * kColumns);
  input[kColumns + 5] = NAN;
  input[2 * kColumns + 40] = INFINITY;
  const std::vector<float> result = random.Multiply(input, Rounding::kInt8, pool);
  EXPECT_EQ(result[0], 0);
  EXPECT_TRUE(std::isnan(result[1]));
  EXPECT_FALSE(std::isfinite(result[2]));
}

}  // namespace
}  // namespace vlmc::cpu
