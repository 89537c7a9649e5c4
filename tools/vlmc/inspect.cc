#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_format.h"
#include "plan/plan_file.h"
#include "support/json.h"
#include "support/log.h"
#include "support/math.h"
#include "support/status.h"
#include "tools/vlmc/commands.h"

namespace vlmc {
namespace {

Json DescribeBucket(const fb::Entry& entry) {
  Json limits = Json::object();
  for (const fb::Limit* limit : *entry.limits()) limits[limit->name()->str()] = limit->most();
  Json fusions = Json::object();
  for (const fb::Step* step : *entry.steps()) {
    const std::string label = step->label()->str();
    fusions[label] = fusions.value(label, 0) + 1;
  }
  return {
      {"limits", limits}, {"arena_bytes", entry.arena_bytes()}, {"steps", entry.steps()->size()}, {"fusions", fusions}};
}

Json DescribeMemory(const PlanFile& plan) {
  const fb::Program& program = plan.program();
  uint64_t token_bytes = 0;
  uint64_t context_bytes = 0;
  if (program.text() != nullptr && program.page_tokens() > 0) {
    token_bytes = program.page_bytes() / program.page_tokens();
    context_bytes = CeilDiv(program.text()->max_model_len(), program.page_tokens()) * program.page_bytes();
  }
  return {{"weight_bytes", program.weight_bytes()},
          {"arena_bytes", plan.ArenaBytes()},
          {"port_bytes", plan.FixedBytes() - program.weight_bytes() - plan.ArenaBytes()},
          {"kv_bytes_per_token", token_bytes},
          {"kv_bytes_for_context", context_bytes},
          {"total_bytes", plan.FixedBytes() + context_bytes}};
}

Json DescribeVision(const fb::VisionModel& vision) {
  const int64_t side = int64_t{vision.patch_size()} * vision.merge_size();
  Json report = {
      {"patch_size", vision.patch_size()}, {"token_side", side}, {"frames_per_slice", vision.patch_frames()}};
  if (const fb::AreaSizing* area = vision.sizing_as_AreaSizing()) {
    report["min_pixels"] = area->min_pixels();
    report["max_pixels"] = area->max_pixels();
  } else if (const fb::TileSizing* tiles = vision.sizing_as_TileSizing()) {
    report["tile_edge"] = tiles->tile_edge();
    report["longest_edge"] = tiles->splits() ? tiles->longest_edge() : tiles->tile_edge();
  }
  return report;
}

Json Describe(const PlanFile& plan) {
  const fb::Program& program = plan.program();
  const auto& version = plan.header().compiler_version;
  Json report = {
      {"compiler_version", std::string(version.begin(), std::ranges::find(version, '\0'))},
      {"format_version", plan.header().format_version},
      {"target", program.target()->str()},
      {"dtype", program.dtype()->str()},
      {"kv_cache_dtype", (program.kv_cache_dtype() != nullptr ? program.kv_cache_dtype() : program.dtype())->str()},
      {"dummy_weights", program.dummy_weights()}};
  if (const fb::TextModel* text = program.text()) {
    report["model"] = {{"name", text->name()->str()},
                       {"architecture", text->architecture()->str()},
                       {"weight_format", text->weight_format()->str()},
                       {"vocab_size", text->vocab_size()},
                       {"max_model_len", text->max_model_len()},
                       {"tokenizer", !flatbuffers::GetStringView(text->tokenizer_json()).empty()},
                       {"chat_template", !flatbuffers::GetStringView(text->chat_template()).empty()}};
    if (text->vision() != nullptr) report["model"]["vision"] = DescribeVision(*text->vision());
  }
  report["entries"] = Json::object();
  for (const fb::Entry* entry : *program.entries()) {
    report["entries"][entry->name()->str()].push_back(DescribeBucket(*entry));
  }
  report["kernels"] = Json::array();
  for (const fb::Kernel* kernel : *program.kernels()) {
    report["kernels"].push_back({{"name", kernel->name()->str()}, {"cubin_bytes", kernel->cubin()->size()}});
  }
  report["memory"] = DescribeMemory(plan);
  return report;
}

std::string Text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }
std::string Size(const Json& value) { return HumanBytes(value.get<uint64_t>()); }

void PrintVision(const Json& vision) {
  absl::PrintF("Images   ");
  if (vision.contains("max_pixels")) {
    absl::PrintF("%s to %s pixels", Text(vision["min_pixels"]), Text(vision["max_pixels"]));
  } else {
    absl::PrintF("a longest side of %s in tiles of %s", Text(vision["longest_edge"]), Text(vision["tile_edge"]));
  }
  absl::PrintF(", a token for each %1$s x %1$s\n", Text(vision["token_side"]));
}

void PrintSummary(const Json& report) {
  absl::PrintF("Target   %s, %s (vlmc %s, plan format %s)\n", Text(report["target"]), Text(report["dtype"]),
               Text(report["compiler_version"]), Text(report["format_version"]));
  if (!report.contains("model")) return;
  const Json& model = report["model"];
  absl::PrintF("Model    %s (%s)\n", Text(model["name"]), Text(model["architecture"]));
  absl::PrintF("Weights  %s%s\n", Text(model["weight_format"]), report["dummy_weights"].get<bool>() ? ", dummy" : "");
  absl::PrintF("Context  %s tokens, cached in %s\n", Text(model["max_model_len"]), Text(report["kv_cache_dtype"]));
  absl::PrintF("Text     %s ids, %s tokenizer, %s chat template\n", Text(model["vocab_size"]),
               model["tokenizer"].get<bool>() ? "a" : "no", model["chat_template"].get<bool>() ? "a" : "no");
  if (model.contains("vision")) PrintVision(model["vision"]);
}

void PrintMemory(const Json& memory) {
  absl::PrintF("\nMemory\n");
  absl::PrintF("  %-18s %10s\n", "weights", Size(memory["weight_bytes"]));
  absl::PrintF("  %-18s %10s\n", "arena", Size(memory["arena_bytes"]));
  absl::PrintF("  %-18s %10s\n", "inputs and outputs", Size(memory["port_bytes"]));
  absl::PrintF("  %-18s %10s  for one full context, at %s a token\n", "KV cache", Size(memory["kv_bytes_for_context"]),
               Size(memory["kv_bytes_per_token"]));
  absl::PrintF("  %-18s %10s\n", "total", Size(memory["total_bytes"]));
}

// Lists every bucket, with the fusions of the smallest and the largest.
void PrintEntry(const std::string& name, const Json& buckets) {
  absl::PrintF("\nBuckets of %s\n", name);
  for (const Json& bucket : buckets) {
    absl::PrintF(" ");
    for (const auto& limit : bucket["limits"].items()) absl::PrintF(" %s<=%s", limit.key(), Text(limit.value()));
    absl::PrintF(": steps %s, arena %s\n", Text(bucket["steps"]), Size(bucket["arena_bytes"]));
    if (&bucket != &buckets.front() && &bucket != &buckets.back()) continue;
    for (const auto& fusion : bucket["fusions"].items()) absl::PrintF("%8s x %s\n", Text(fusion.value()), fusion.key());
  }
}

void PrintKernels(const Json& kernels) {
  if (kernels.empty()) return;
  absl::PrintF("\nKernels (%d)\n", kernels.size());
  for (const Json& kernel : kernels) absl::PrintF("  %10s  %s\n", Size(kernel["cubin_bytes"]), Text(kernel["name"]));
}

}  // namespace

absl::Status InspectCommand::Run() const {
  ASSIGN_OR_RETURN(const auto file, PlanFile::Open(plan));
  const Json report = Describe(*file);
  if (json) {
    absl::PrintF("%s\n", WriteJson(report));
    return absl::OkStatus();
  }
  PrintSummary(report);
  PrintMemory(report["memory"]);
  for (const auto& entry : report["entries"].items()) PrintEntry(entry.key(), entry.value());
  PrintKernels(report["kernels"]);
  return absl::OkStatus();
}

}  // namespace vlmc
