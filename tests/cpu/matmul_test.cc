// Packs weights as the compiler does, and multiplies them as the runtime does.
#include "runtime/cpu/matmul.h"

#include <cmath>
#include <map>

#include "codegen/cpu/panel_weight.h"
#include "dialects/vlm.h"
#include "runtime/cpu/matmul_tile.h"
#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

// A random matrix, both packed and as the floats that it stands for.
class RandomWeight final : public WeightSource {
 public:
  explicit RandomWeight(const WeightLayout& shape) : values(Normal(shape.rows * shape.columns, 1)) {
    context_.loadDialect<vlm::VlmDialect>();
    std::optional<PanelWeight> panels;
    if (IsQuantized(shape.type)) {
      const int64_t groups = shape.Groups();
      std::vector<float> scales = Normal(shape.rows * groups, 2, 0.1F);
      panels = {
          Add("values", shape.type, shape.rows, shape.columns, Levels(shape.type, std::ssize(values))),
          PanelWeight::Quantization{
              Add("scales", shape.scale_type, shape.rows, groups, RoundTo(shape.scale_type, scales)),
              Add("zeros", shape.type, shape.rows, groups, Levels(shape.type, std::ssize(scales))), shape.group_size}};
      for (int64_t index = 0; index < std::ssize(values); ++index) {
        const int64_t group = index / shape.columns * groups + index % shape.columns / shape.group_size;
        const int level =
            std::to_integer<int>(stored_["values"][index]) - std::to_integer<int>(stored_["zeros"][group]);
        values[index] = static_cast<float>(level) * scales[group];
      }
    } else {
      panels = {Add("values", shape.type, shape.rows, shape.columns, RoundTo(shape.type, values))};
    }
    const PackedWeight packed = panels->Packed();
    packed_.resize(packed.bytes);
    for (int64_t offset = 0; offset < packed.bytes; offset += packed.block_bytes) {
      packed.pack(offset / packed.block_bytes,
                  std::span(packed_).subspan(offset, std::min(packed.block_bytes, packed.bytes - offset)));
    }
    weight = {panels->Layout(), packed_.data()};
  }

  void ReadRows(std::string_view key, int64_t first, int64_t count, std::span<std::byte> out) const override {
    std::copy_n(&stored_.at(std::string(key))[first * out.size() / count], out.size(), out.begin());
  }

  std::vector<float> Multiply(std::span<float> input, Rounding rounding, ThreadPool& pool) const {
    const WeightLayout& layout = weight.layout;
    const int64_t rows = std::ssize(input) / layout.columns;
    std::vector<std::byte> scratch(rows * layout.ScratchRowBytes(), std::byte{0xFF});  // NaN in every float type.
    std::vector<float> result(rows * layout.rows, NAN);
    const Matrix matrix = {reinterpret_cast<std::byte*>(input.data()), Type::kF32, layout.columns, layout.columns};
    Matmul{weight, rounding, matrix, scratch.data(), result.data()}.Run(rows, pool);
    return result;
  }

  std::vector<float> values;
  Weight weight;

 private:
  static std::vector<std::byte> Levels(Type type, int64_t count) {
    std::mt19937 random(count);
    std::vector<std::byte> levels(count);
    for (std::byte& level : levels) level = static_cast<std::byte>(random() % (1U << BitsOf(type)));
    return levels;
  }

  Constant Add(const std::string& key, Type type, int64_t rows, int64_t columns, std::vector<std::byte> bytes) {
    stored_[key] = std::move(bytes);
    mlir::OpBuilder builder(&context_);
    const std::array<mlir::Type, 5> elements = {builder.getF32Type(), builder.getF16Type(), builder.getBF16Type(),
                                                builder.getIntegerType(8, false), builder.getIntegerType(4, false)};
    const auto tensor = mlir::RankedTensorType::get({rows, columns}, elements[static_cast<int>(type)]);
    mlir::OwningOpRef<vlm::WeightOp> op = vlm::WeightOp::create(builder, builder.getUnknownLoc(), tensor, key);
    return {op->getResult(), *this};
  }

  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  std::map<std::string, std::vector<std::byte>> stored_;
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

TEST_P(MatmulTest, MatchesAScalarProduct) {
  ThreadPool pool(1);
  for (const auto& [shape, rounding] : kCases) {
    SCOPED_TRACE(testing::Message() << shape.rows << " x " << shape.columns);
    const RandomWeight random(shape);
    std::vector<float> input = Normal(kRows * shape.columns, 3);
    const std::vector<float> result = random.Multiply(input, rounding, pool);
    for (int64_t row = 0; row < kRows; ++row) {
      std::vector<float> x(input.begin() + row * shape.columns, input.begin() + (row + 1) * shape.columns);
      const std::vector<float> slack = RoundRow(random.weight.layout, rounding, x);
      for (int64_t output = 0; output < shape.rows; ++output) {
        double expected = 0;
        double tolerance = 0;
        for (int64_t column = 0; column < shape.columns; ++column) {
          const double weight = random.values[output * shape.columns + column];
          expected += x[column] * weight;
          // The bound of any f32 sum of so many products.
          const double roundoffs = static_cast<double>(shape.columns + 1) * kRoundoff;
          tolerance += std::abs(weight) * (roundoffs * std::abs(x[column]) + slack[column]);
        }
        ASSERT_NEAR(result[row * shape.rows + output], expected, tolerance) << row << ", " << output;
      }
    }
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
