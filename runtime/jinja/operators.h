#pragma once

#include <cstdint>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

Value Apply(Context& context, Operator op, const Value& left, const Value& right);
Value Negate(const Value& value);

}  // namespace vlmc::jinja
