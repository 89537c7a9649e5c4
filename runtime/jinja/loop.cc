#include "runtime/jinja/loop.h"

#include <utility>

namespace vlmc::jinja {

Loop::Loop(Context& context, const List& items, std::function<bool(const Value&)> keeps)
    : context_(context), items_(items), keeps_(std::move(keeps)), handle_(context.New(Handle<Loop>{this})) {}

Loop& Loop::From(const Value& variable) {
  Loop* loop = (*variable.If<Handle<Loop>*>())->target;
  if (loop == nullptr) Fail("'loop' is used after its loop has ended");
  return *loop;
}

size_t Loop::Know(size_t count) {
  if (!keeps_) return items_.size;
  while (kept_.size() < count && examined_ < items_.size) {
    const Value item = items_[examined_++];
    if (!keeps_(item)) continue;
    context_.Charge(sizeof(Value));
    kept_.push_back(item);
  }
  return kept_.size();
}

std::optional<Value> Loop::Next() {
  if (Know(visited_ + 1) <= visited_) return std::nullopt;
  return At(visited_++);
}

Value Loop::Attribute(std::string_view name) {
  if (name == "index0") return Count(index());
  if (name == "index") return Count(visited_);
  if (name == "first") return visited_ == 1;
  if (name == "last") return Know(visited_ + 1) == visited_;
  if (name == "length") return Count(Know(items_.size));
  if (name == "revindex") return Count(Know(items_.size) - index());
  if (name == "revindex0") return Count(Know(items_.size) - visited_);
  if (name == "previtem" && visited_ > 1) return At(index() - 1);
  if (name == "nextitem" && Know(visited_ + 1) > visited_) return At(visited_);
  if (name == "depth") return Count(1);
  if (name == "depth0") return Count(0);
  return Undefined{name, variable().TypeName()};
}

bool Loop::Changed(const Value& values) { return !Equal(context_, std::exchange(last_values_, values), values); }

}  // namespace vlmc::jinja
