#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

// The state of a `for`, and its `loop` variable.
class Loop {
 public:
  // `keeps` is the loop's condition, or empty. It may read a namespace that the body changes, so it runs no earlier
  // than in Jinja: when the item is needed.
  Loop(Context& context, const List& items, std::function<bool(const Value&)> keeps);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() { handle_->target = nullptr; }

  // Fails if the loop has ended.
  static Loop& From(const Value& variable);
  Value variable() const { return handle_; }

  std::optional<Value> Next();
  size_t index() const { return visited_ - 1; }
  Value Attribute(std::string_view name);
  // Whether `values` differs from those of the call before.
  bool Changed(const Value& values);

 private:
  // Looks ahead until `count` items are known or none is left, and returns the number known.
  size_t Know(size_t count);
  Value At(size_t position) const { return keeps_ ? kept_[position] : items_[position]; }

  Context& context_;
  List items_;
  std::function<bool(const Value&)> keeps_;
  Handle<Loop>* handle_;
  std::vector<Value> kept_;
  size_t examined_ = 0;
  size_t visited_ = 0;
  Value last_values_;
};

}  // namespace vlmc::jinja
