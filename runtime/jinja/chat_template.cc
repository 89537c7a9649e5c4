#include "runtime/jinja/chat_template.h"

#include <vector>

#include "runtime/jinja/evaluator.h"
#include "runtime/jinja/parser.h"
#include "support/status.h"

namespace vlmc {
namespace {

// The result borrows the strings of `json`.
jinja::Value FromJson(jinja::Context& context, const Json& json) {
  const jinja::Context::Level level(context);
  if (json.is_string()) return jinja::String{json.get_ref<const std::string&>()};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<uint64_t>();
  if (json.is_number()) return json.get<int64_t>();
  if (!json.is_structured()) return jinja::None{};

  const auto size = static_cast<uint32_t>(json.size());
  auto* values = context.Allocate<jinja::Value>(size);
  auto* keys = context.Allocate<jinja::Value>(json.is_object() ? size : 0);
  size_t index = 0;
  for (auto entry = json.begin(); entry != json.end(); ++entry, ++index) {
    std::construct_at(values + index, FromJson(context, entry.value()));
    if (json.is_object()) std::construct_at(keys + index, jinja::String{entry.key()});
  }
  if (json.is_object()) return jinja::Dict{keys, values, size};
  return jinja::List{values, size};
}

absl::Status ErrorAt(int line, const std::exception& error) {
  return Invalid("chat template, line ", line, ": ", error.what());
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(std::string_view source) {
  try {
    return ChatTemplate(std::make_shared<const jinja::Program>(jinja::ParseProgram(source)));
  } catch (const jinja::SyntaxError& error) {
    return ErrorAt(error.line, error);
  }
}

absl::StatusOr<std::string> ChatTemplate::Render(const Json& variables, absl::Time now) const {
  if (!variables.is_object()) {
    return Invalid("chat template: expected an object of variables, found ", variables.type_name());
  }
  jinja::Context context(now);
  try {
    std::vector<jinja::Keyword> values = {
        {"tools", jinja::None{}}, {"documents", jinja::None{}}, {"add_generation_prompt", false}};
    for (auto entry = variables.begin(); entry != variables.end(); ++entry) {
      values.push_back({entry.key(), FromJson(context, entry.value())});
    }
    return jinja::RenderProgram(context, *program_, values);
  } catch (const jinja::Refusal& refusal) {
    return Invalid(refusal.what());
  } catch (const jinja::RenderError& error) {
    return ErrorAt(context.line(), error);
  }
}

}  // namespace vlmc
