#include "compiler/models/text_settings.h"

#include <set>

#include "compiler/checkpoint/files.h"
#include "plan/limits.h"
#include "runtime/jinja/chat_template.h"
#include "runtime/tokenizer/tokenizer.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

namespace fs = std::filesystem;
using checkpoint::Config;

// Null if it is not needed and not there.
absl::StatusOr<std::unique_ptr<Tokenizer>> ReadTokenizer(const fs::path& path, bool needed, fb::TextModelT& text) {
  if (!checkpoint::IsPresent(path)) {
    if (!needed) return nullptr;
    return Invalid(path.string(), ": is missing; copy it from the base model, or write it with transformers' ",
                   "`AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`");
  }
  ASSIGN_OR_RETURN(text.tokenizer_json, checkpoint::ReadText(path));
  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer = Tokenizer::FromJson(text.tokenizer_json);
  RETURN_IF_ERROR(InContext(path.string(), tokenizer.status()));
  if ((*tokenizer)->size() > text.vocab_size) {
    return Invalid(path.string(), ": has ids up to ", (*tokenizer)->size() - 1, ", but vocab_size in config.json is ",
                   text.vocab_size, "; are both from one revision?");
  }
  return tokenizer;
}

absl::StatusOr<std::string> InlineTemplate(const Config& tokenizer_config) {
  if (tokenizer_config.HasText("chat_template")) return tokenizer_config.Text("chat_template");
  ASSIGN_OR_RETURN(const std::vector<Config> named, tokenizer_config.Sections("chat_template"));
  for (const Config& entry : named) {
    ASSIGN_OR_RETURN(const std::string name, entry.Text("name"));
    if (name == "default") return entry.Text("template");
  }
  return "";
}

struct Template {
  std::string origin;
  std::string source;  // Empty if there is none.
};

// A vision model's processor has files of its own, which come first.
absl::StatusOr<Template> FindChatTemplate(const fs::path& folder, const Config& tokenizer_config, bool vision) {
  const auto inside = [&](const char* file, const Config& config) -> absl::StatusOr<Template> {
    ASSIGN_OR_RETURN(std::string source, InlineTemplate(config));
    return Template{(folder / file).string() + ": chat_template", std::move(source)};
  };
  if (vision) {
    for (const char* file : {"processor_config.json", "chat_template.json"}) {
      ASSIGN_OR_RETURN(const Config config, Config::LoadIfPresent(folder / file));
      if (config.Has("chat_template")) return inside(file, config);
    }
  }
  const fs::path file = folder / "chat_template.jinja";
  if (!checkpoint::IsPresent(file)) return inside("tokenizer_config.json", tokenizer_config);
  ASSIGN_OR_RETURN(std::string source, checkpoint::ReadText(file));
  return Template{file.string(), std::move(source)};
}

absl::StatusOr<std::string> ReadChatTemplate(const fs::path& folder, const Config& tokenizer_config, bool vision) {
  ASSIGN_OR_RETURN(Template found, FindChatTemplate(folder, tokenizer_config, vision));
  if (const absl::Status parsed = ChatTemplate::Parse(found.source).status(); !parsed.ok()) {
    return Invalid(found.origin, ": ", parsed.message(), "; replace it by a template that vlmc can read");
  }
  return std::move(found.source);
}

absl::Status CheckMarkers(const fs::path& path, const Tokenizer& tokenizer, const fb::VisionModelT& vision) {
  for (const int32_t id : {vision.image_token_id, vision.video_token_id, vision.start_token_id, vision.end_token_id}) {
    if (id < 0) continue;
    const std::string_view spelling = tokenizer.TokenBytes(id);
    if (spelling.size() > 1 && spelling.starts_with('<') && tokenizer.TokenId(spelling) == id) continue;
    return Invalid(path.string(), ": has no marker such as <image> with the id ", id,
                   ", which config.json gives to a vision token; are both from one revision?");
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ReadSpecialTokens(const fs::path& folder, const Config& tokenizer_config) {
  ASSIGN_OR_RETURN(const Config legacy, Config::LoadIfPresent(folder / "special_tokens_map.json"));
  // transformers lets the older file win, unless the config is recent enough to list its added tokens.
  const Config config = tokenizer_config.Has("added_tokens_decoder") ? tokenizer_config : legacy.Over(tokenizer_config);
  Json tokens = Json::object();
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (config.HasText(key)) {
      ASSIGN_OR_RETURN(tokens[key], config.Text(key));
    } else if (config.Has(key)) {
      ASSIGN_OR_RETURN(const Config token, config.Section(key));
      ASSIGN_OR_RETURN(tokens[key], token.Text("content"));
    }
  }
  return tokens;
}

// As in vLLM, these apply whatever `do_sample` says.
absl::StatusOr<std::unique_ptr<fb::SamplingDefaultsT>> ReadSampling(const Config& generation) {
  auto sampling = std::make_unique<fb::SamplingDefaultsT>();
  const auto read = [&](std::string_view key, checkpoint::Range<double> range, float& field) -> absl::Status {
    ASSIGN_OR_RETURN(const double value, generation.Real(key, range, field));
    field = static_cast<float>(value);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(read("temperature", {0, kMaxTemperature}, sampling->temperature));
  RETURN_IF_ERROR(read("top_p", {0, 1}, sampling->top_p));
  RETURN_IF_ERROR(read("min_p", {0, 1}, sampling->min_p));
  RETURN_IF_ERROR(
      read("repetition_penalty", {kMinRepetitionPenalty, kMaxRepetitionPenalty}, sampling->repetition_penalty));
  ASSIGN_OR_RETURN(const int64_t top_k, generation.Integer("top_k", {-1, INT32_MAX}, 0));
  sampling->top_k = std::max(0, static_cast<int32_t>(top_k));
  return sampling;
}

}  // namespace

absl::Status ReadTextSettings(const fs::path& folder, const Config& config, bool needs_tokenizer,
                              fb::TextModelT& text) {
  ASSIGN_OR_RETURN(const auto tokenizer, ReadTokenizer(folder / "tokenizer.json", needs_tokenizer, text));
  if (tokenizer && text.vision) RETURN_IF_ERROR(CheckMarkers(folder / "tokenizer.json", *tokenizer, *text.vision));
  ASSIGN_OR_RETURN(const Config tokenizer_config, Config::LoadIfPresent(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(text.chat_template, ReadChatTemplate(folder, tokenizer_config, text.vision != nullptr));
  ASSIGN_OR_RETURN(const Json special_tokens, ReadSpecialTokens(folder, tokenizer_config));
  text.template_variables_json = special_tokens.dump();
  ASSIGN_OR_RETURN(const Config generation, Config::LoadIfPresent(folder / "generation_config.json"));
  ASSIGN_OR_RETURN(text.sampling, ReadSampling(generation));

  std::set<int32_t> stops;
  for (const Config& source : {generation, config}) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> ids, source.Integers("eos_token_id"));
    for (const int64_t id : ids) {
      // No other id is ever sampled.
      if (0 <= id && id < text.vocab_size) stops.insert(static_cast<int32_t>(id));
    }
  }
  if (tokenizer && special_tokens.contains("eos_token")) {
    if (const auto id = tokenizer->TokenId(special_tokens["eos_token"].get<std::string>())) stops.insert(*id);
  }
  text.stop_token_ids.assign(stops.begin(), stops.end());
  return absl::OkStatus();
}

}  // namespace vlmc::models
