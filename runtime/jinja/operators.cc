#include "runtime/jinja/operators.h"

#include <cmath>

#include "runtime/jinja/format.h"
#include "runtime/jinja/printer.h"
#include "runtime/jinja/string_ops.h"

namespace vlmc::jinja {
namespace {

void CheckOverflow(bool overflows) {
  if (overflows) Fail("an integer does not fit in 64 bits");
}

int64_t Power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) CheckOverflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) CheckOverflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

// Python rounds quotients down, so a remainder has the sign of the divisor.
int64_t IntegerArithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == Operator::kPower) return Power(a, b);
  if (op == Operator::kAdd) {
    CheckOverflow(__builtin_add_overflow(a, b, &result));
  } else if (op == Operator::kSubtract) {
    CheckOverflow(__builtin_sub_overflow(a, b, &result));
  } else if (op == Operator::kMultiply) {
    CheckOverflow(__builtin_mul_overflow(a, b, &result));
  } else {
    CheckOverflow(a == INT64_MIN && b == -1);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == Operator::kModulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  return result;
}

double FloatArithmetic(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kDivide) return a / b;
  if (op == Operator::kPower) return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value Arithmetic(Operator op, const Value& left, const Value& right) {
  const double a = left.Number();
  const double b = right.Number();
  if (b == 0 && (op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo)) {
    Fail("division by zero");
  }
  if (left.AsInteger() && right.AsInteger() && op != Operator::kDivide && (op != Operator::kPower || b >= 0)) {
    return IntegerArithmetic(op, left.Integer(), right.Integer());
  }
  return FloatArithmetic(op, a, b);
}

String Concatenate(Context& context, String left, const String& right, bool safe) {
  CheckTextSize(left.text.size() + right.text.size());
  const auto joined = context.Join<char>(left.text, right.text, left.array);
  return {{joined.data(), joined.size()}, left.array, safe};
}

std::span<const Value> Contiguous(Context& context, const List& list) {
  if (list.base != nullptr && list.step == 1) return {list.base + list.start, list.size};
  ListBuilder copy(context);
  for (const Value item : list) copy.Append(item);
  return {copy.Finish().base, list.size};
}

Value Add(Context& context, const Value& left, const Value& right) {
  if (left.AsNumber() && right.AsNumber()) return Arithmetic(Operator::kAdd, left, right);
  if (left.Is<String>() && right.Is<String>()) {
    const String& a = *left.If<String>();
    const String& b = *right.If<String>();
    if (a.safe || b.safe) return Concatenate(context, EscapeHtml(context, a), EscapeHtml(context, b), /*safe=*/true);
    return Concatenate(context, a, b, /*safe=*/false);
  }
  const auto* a = left.If<List>();
  const auto* b = right.If<List>();
  if (a == nullptr || b == nullptr || a->kind != b->kind) {
    left.RequireDefined();
    right.RequireDefined();
    Fail("cannot add ", right.TypeName(), " to ", left.TypeName());
  }
  Growable<Value>* array = a->array;
  const auto joined = context.Join(Contiguous(context, *a), Contiguous(context, *b), array);
  return List{.base = joined.data(), .size = static_cast<uint32_t>(joined.size()), .kind = a->kind, .array = array};
}

Value Multiply(Context& context, const Value& left, const Value& right) {
  if (left.AsNumber() && right.AsNumber()) return Arithmetic(Operator::kMultiply, left, right);
  const Value& repeated = left.AsNumber() ? right : left;
  const int64_t count = (left.AsNumber() ? left : right).Integer();
  if (const auto* list = repeated.If<List>()) {
    ListBuilder items(context);
    for (int64_t i = 0; i < count && list->size > 0; ++i) {
      for (const Value item : *list) items.Append(item);
    }
    return items.Finish(list->kind);
  }
  TextBuilder text(context);
  text.Repeat(repeated.Text(), count);
  return text.Finish();
}

bool Contains(Context& context, const Value& container, const Value& item) {
  if (container.Is<String>()) return Find(context, container.Text(), item.Text()) != std::string_view::npos;
  for (const Value candidate : Iterate(context, container)) {
    if (Equal(context, candidate, item)) return true;
  }
  return false;
}

}  // namespace

Value Apply(Context& context, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kAdd:
      return Add(context, left, right);
    case Operator::kMultiply:
      return Multiply(context, left, right);
    case Operator::kModulo:
      return left.Is<String>() ? FormatPercent(context, left.Text(), right) : Arithmetic(op, left, right);
    case Operator::kConcatenate:
      return Concatenate(context, ToString(context, left), ToString(context, right), /*safe=*/false);
    case Operator::kEqual:
      return Equal(context, left, right);
    case Operator::kNotEqual:
      return !Equal(context, left, right);
    case Operator::kLess:
      return std::is_lt(Compare(context, left, right));
    case Operator::kLessEqual:
      return std::is_lteq(Compare(context, left, right));
    case Operator::kGreater:
      return std::is_gt(Compare(context, left, right));
    case Operator::kGreaterEqual:
      return std::is_gteq(Compare(context, left, right));
    case Operator::kIn:
      return Contains(context, right, left);
    case Operator::kNotIn:
      return !Contains(context, right, left);
    default:
      return Arithmetic(op, left, right);
  }
}

Value Negate(const Value& value) { return Arithmetic(Operator::kMultiply, value, int64_t{-1}); }

}  // namespace vlmc::jinja
