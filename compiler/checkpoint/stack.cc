#include "compiler/checkpoint/stack.h"

#include <algorithm>
#include <ranges>

#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// For people, and equal for matrices that one kernel can take.
std::string SchemeOf(const Matrix& matrix) {
  if (!matrix.groups) return "floats";
  std::string scheme = absl::StrCat(NameOf(matrix.values.type), " in groups of ", matrix.groups->size);
  if (!matrix.rounding) return scheme;
  if (!matrix.rounding->scales.empty()) return scheme + " with static inputs";
  return absl::StrCat(scheme, " with inputs in groups of ", matrix.rounding->group_size);
}

// Floats of several types become f32, as when an adapter changes only some experts.
Weight Joined(std::string key, std::vector<Weight> parts) {
  const Shape each = parts.front().shape;
  const Shape shape = {each[0] * std::ssize(parts), each[1]};
  if (std::ranges::count(parts, parts.front().type, &Weight::type) != std::ssize(parts)) {
    std::ranges::transform(parts, parts.begin(), Widened);
  }
  const Scalar type = parts.front().type;
  return {std::move(key), type, shape,
          [parts = std::make_shared<const std::vector<Weight>>(std::move(parts)), rows = each[0],
           row_bytes = each[1] * SizeOf(type)](int64_t first, int64_t count, std::span<std::byte> out) {
            for (int64_t row = first; row < first + count;) {
              const int64_t taken = std::min(first + count - row, rows - row % rows);
              (*parts)[row / rows].read(row % rows, taken, out.subspan((row - first) * row_bytes, taken * row_bytes));
              row += taken;
            }
          }};
}

// Null if no expert sorts its inputs.
InputOrder JoinedOrder(const std::vector<InputOrder>& orders, int64_t inputs) {
  if (std::ranges::count(orders, nullptr) == std::ssize(orders)) return nullptr;
  std::vector<int32_t> all;
  all.reserve(orders.size() * inputs);
  for (const InputOrder& order : orders) {
    for (int32_t input = 0; input < inputs; ++input) all.push_back(order ? (*order)[input] : input);
  }
  return std::make_shared<const std::vector<int32_t>>(std::move(all));
}

}  // namespace

absl::StatusOr<Matrix> Stack(const std::string& name, std::span<const Matrix> experts) {
  const Matrix& first = experts.front();
  std::vector<Weight> values;
  std::vector<Weight> scales;
  std::vector<Weight> zeros;
  std::vector<InputOrder> orders;
  std::vector<float> input_scales;
  for (const auto& [index, expert] : std::views::enumerate(experts)) {
    if (expert.update) {
      return Invalid("--lora changes ", name, ", but vlmc cannot adapt quantized experts; compile the adapter with ",
                     "the unquantized model, and add --quantization");
    }
    if (SchemeOf(expert) != SchemeOf(first)) {
      return Invalid(name, ": expert 0 has ", SchemeOf(first), ", but expert ", index, " has ", SchemeOf(expert),
                     "; quantize all experts of a projection alike");
    }
    values.push_back(expert.values);
    if (expert.rounding) input_scales.append_range(expert.rounding->scales);
    if (!expert.groups) continue;
    scales.push_back(expert.groups->scales);
    orders.push_back(expert.groups->order);
    if (expert.groups->zeros) zeros.push_back(*expert.groups->zeros);
  }
  Matrix stack = {Joined(name + ".weight", std::move(values))};
  if (first.rounding) stack.rounding = {std::move(input_scales), first.rounding->group_size};
  if (!first.groups) return stack;
  stack.groups = {.size = first.groups->size,
                  .scales = Joined(name + ".scales", std::move(scales)),
                  .order = JoinedOrder(orders, first.values.shape[1])};
  if (!zeros.empty()) stack.groups->zeros = Joined(name + ".zeros", std::move(zeros));
  return stack;
}

}  // namespace vlmc::checkpoint
