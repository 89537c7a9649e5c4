#include "runtime/cpu/steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "plan/ports.h"
#include "runtime/cpu/sampler.h"
#include "support/status.h"

namespace vlmc::cpu {
namespace {

// A step after its row count has been checked. Each decoder reads its arguments in the order of plan/host_steps.fbs.
using Work = std::function<absl::Status(int64_t rows, ThreadPool& pool)>;

constexpr int64_t kRopeAxes = 3;

// Room to widen each operand of a row.
struct RowStorage {
  std::vector<float> first;
  std::vector<float> second;
};

// Calls `visit(row, storage)` for each row. A few short rows stay on the calling thread, which saves a barrier.
template <typename Visit>
absl::Status ForRows(int64_t rows, int64_t row_cost, ThreadPool& pool, const Visit& visit) {
  constexpr int64_t kTaskElements = 16 << 10;
  pool.RunRanges(rows, CeilDiv(kTaskElements, row_cost), [&](int64_t begin, int64_t end) {
    thread_local RowStorage storage;
    for (int64_t row = begin; row < end; ++row) visit(row, storage);
  });
  return absl::OkStatus();
}

absl::Status CheckIndices(std::string_view what, const int32_t* indices, int64_t count, int64_t limit) {
  for (const int32_t index : std::span(indices, count)) {
    if (index < 0 || index >= limit) return Invalid(what, " ", index, " is out of range; there are ", limit);
  }
  return absl::OkStatus();
}

using ExpertDecoder = Work (*)(StepReader& reader, int64_t most_rows, Experts experts);

template <ExpertDecoder kDecode>
Work WithoutExperts(StepReader& reader, int64_t most) {
  return kDecode(reader, most, {});
}

template <ExpertDecoder kDecode>
Work WithExperts(StepReader& reader, int64_t most) {
  const Experts experts = reader.NextExperts(most);
  return [experts, work = kDecode(reader, most, experts)](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("expert", experts.of_row, rows, experts.count));
    return work(rows, pool);
  };
}

Work DecodeCopy(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const Matrix input = reader.NextMatrix(most, columns);
  const Matrix result = reader.NextMatrix(most, columns, StepReader::kWrite);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      FromFloats(input.Row(row, storage.first), result.type, result.At(row));
    });
  };
}

Work DecodeUnary(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const UnaryKind kind = reader.Choice(UnaryKind::kQuickGelu);
  const Matrix input = reader.NextMatrix(most, columns);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      Unary(kind, input.Row(row, storage.first), result + row * columns);
    });
  };
}

Work DecodeBinary(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const BinaryKind kind = reader.Choice(BinaryKind::kMin);
  const UnaryKind lhs_kind = reader.Choice(UnaryKind::kQuickGelu);
  const Matrix lhs = reader.NextMatrix(most, columns);
  const Matrix rhs = reader.NextMatrix(most, columns);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      float* const out = result + row * columns;
      std::span<const float> left = lhs.Row(row, storage.first);
      if (lhs_kind != UnaryKind::kIdentity) {
        Unary(lhs_kind, left, out);
        left = {out, left.size()};
      }
      Binary(kind, left, rhs.Row(row, storage.second).data(), out);
    });
  };
}

Work DecodePermuteColumns(StepReader& reader, int64_t most, Experts experts) {
  const int64_t columns = reader.Size();
  const Matrix input = reader.NextMatrix(most, columns);
  const auto* const orders = reader.Input<int32_t>(experts.count, columns);
  const Matrix result = reader.NextMatrix(most, columns, StepReader::kWrite);
  return [=](int64_t rows, ThreadPool& pool) {
    for (const RowRange& run : experts.Runs(rows)) {
      RETURN_IF_ERROR(CheckIndices("column", orders + experts.Of(run.begin) * columns, columns, columns));
    }
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const int32_t* const order = orders + experts.Of(row) * columns;
      const std::span<const float> values = input.Row(row, storage.first);
      storage.second.resize(columns);
      std::transform(order, order + columns, storage.second.begin(), [values](int32_t from) { return values[from]; });
      FromFloats(storage.second, result.type, result.At(row));
    });
  };
}

Work DecodeGather(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const int64_t source_rows = reader.Size();
  const Matrix source = reader.NextMatrix(source_rows, columns);
  const auto* const indices = reader.Input<int32_t>(most);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("row", indices, rows, source_rows));
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage&) {
      ToFloats(source.type, source.At(indices[row]), std::span(result + row * columns, columns));
    });
  };
}

Work DecodeGatherWeight(StepReader& reader, int64_t most) {
  const Weight source = reader.NextWeight();
  const int64_t columns = source.layout.columns;
  const auto* const indices = reader.Input<int32_t>(most);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("row", indices, rows, source.layout.rows));
    return ForRows(rows, columns, pool,
                   [&](int64_t row, RowStorage&) { source.ReadRow(indices[row], result + row * columns); });
  };
}

Work DecodeFeedTokens(StepReader& reader, int64_t most) {
  const int64_t sample_rows = reader.Size();
  const int64_t sample_columns = reader.Size();
  const auto* const ids = reader.Input<int32_t>(most);
  const auto* const samples = reader.Input<int32_t>(sample_rows, sample_columns);
  auto* const result = reader.Result<int32_t>(most);
  return [=](int64_t rows, ThreadPool&) {
    for (int64_t row = 0; row < rows; ++row) {
      const int32_t sample = -1 - ids[row];
      if (sample >= 0) RETURN_IF_ERROR(CheckIndices("sample", &sample, 1, sample_rows));
      result[row] = sample < 0 ? ids[row] : std::max(0, samples[sample * sample_columns]);
    }
    return absl::OkStatus();
  };
}

Work DecodeRmsNorm(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const int64_t run = reader.Size();
  reader.Require(columns % run == 0, "its gain does not divide its columns");
  const float epsilon = reader.Real();
  const Matrix input = reader.NextMatrix(most, columns);
  const Matrix gain = reader.NextMatrix(1, run);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<const float> values = input.Row(row, storage.first);
      const float* const gains = gain.Row(0, storage.second).data();
      for (int64_t column = 0; column < columns; column += run) {
        RmsNorm(values.subspan(column, run), gains, epsilon, result + row * columns + column);
      }
    });
  };
}

Work DecodeRopeTable(StepReader& reader, int64_t most) {
  constexpr int64_t kAngleCost = 32;
  const int64_t angles = reader.Size();
  const float scale = reader.Real();
  const auto* const positions = reader.Input<int32_t>(most, kRopeAxes);
  const Matrix frequencies = reader.NextMatrix(1, angles);
  const auto* const axes = reader.Input<int32_t>(angles);
  auto* const result = reader.Result<float>(most, 2 * angles);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("axis", axes, angles, kRopeAxes));
    return ForRows(rows, angles * kAngleCost, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<const float> frequency = frequencies.Row(0, storage.first);
      for (int64_t index = 0; index < angles; ++index) {
        const float angle = static_cast<float>(positions[row * kRopeAxes + axes[index]]) * frequency[index];
        result[2 * (row * angles + index)] = scale * std::cos(angle);
        result[2 * (row * angles + index) + 1] = scale * std::sin(angle);
      }
    });
  };
}

Work DecodeRope(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const int64_t head_size = reader.Size();
  reader.Require(head_size % 2 == 0 && columns % head_size == 0, "its heads are odd or do not divide its columns");
  const Matrix input = reader.NextMatrix(most, columns);
  const Matrix table = reader.NextMatrix(most, head_size);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<const float> values = input.Row(row, storage.first);
      const float* const angles = table.Row(row, storage.second).data();
      for (int64_t column = 0; column < columns; column += head_size) {
        Rope(values.subspan(column, head_size), angles, result + row * columns + column);
      }
    });
  };
}

Work DecodeMatmul(StepReader& reader, int64_t most, Experts experts) {
  const Weight weight = reader.NextWeight(experts.count);
  const Matmul matmul = {.weight = weight,
                         .rounding = reader.Choice(weight.layout.type == Type::kU4 ? Rounding::kInt8 : Rounding::kBf16),
                         .input = reader.NextMatrix(most, weight.layout.columns),
                         .scratch = reader.Result<std::byte>(most, weight.layout.ScratchRowBytes()),
                         .result = reader.Result<float>(most, weight.layout.rows),
                         .experts = experts};
  return [matmul](int64_t rows, ThreadPool& pool) {
    matmul.Run(rows, pool);
    return absl::OkStatus();
  };
}

Work DecodeKvWrite(StepReader& reader, int64_t most) {
  const CacheLayer cache = reader.NextCache();
  const auto write = reader.Integer(0, 1) == 0 ? &CacheLayer::WriteKeys : &CacheLayer::WriteValues;
  const Matrix input = reader.NextMatrix(most, cache.layout.heads * cache.layout.head_size);
  const auto* const slots = reader.Input<int32_t>(most);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("slot", slots, rows, cache.pages * cache.layout.page_tokens));
    // The keys of a page's tokens share cache lines, so a thread takes a page's worth.
    pool.RunRanges(rows, cache.layout.page_tokens, [&](int64_t begin, int64_t end) {
      std::vector<float> storage;
      for (int64_t row = begin; row < end; ++row) (cache.*write)(slots[row], input.Row(row, storage));
    });
    return absl::OkStatus();
  };
}

Work DecodeAttention(StepReader& reader, int64_t most) {
  Attention attention = {.cache = reader.NextCache(),
                         .query_heads = reader.Size(),
                         .window = reader.Integer(0, std::numeric_limits<int64_t>::max()),
                         .scale = reader.Real()};
  reader.Require(attention.query_heads % attention.cache.layout.heads == 0, "the cache's heads do not divide its own");
  attention.queries = reader.NextMatrix(most, attention.query_heads * attention.cache.layout.head_size);
  const Count count = reader.NextCount();
  const auto* const sequences = reader.Input<ports::SequenceRow>(count.most);
  const int64_t pages = reader.Size();
  attention.pages = std::span(reader.Input<int32_t>(pages), pages);
  attention.result = reader.Result<float>(most, attention.queries.columns);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(count.Check());
    return attention.Run(rows, std::span(sequences, *count.value), pool);
  };
}

Work DecodeSample(StepReader& reader, int64_t most) {
  const Matrix logits = reader.NextMatrix(most, reader.Size());
  const auto* const settings = reader.Input<ports::SamplingRow>(most);
  const int64_t most_adjustments = reader.Size();
  const auto* const adjustments = reader.Input<ports::Adjustment>(most_adjustments);
  const int64_t mask_words = ports::MaskWords(static_cast<int>(logits.columns));
  const auto* const masks = reader.Input<uint32_t>(most * mask_words);
  auto* const result = reader.Result<ports::Sample>(most);
  const auto adjustments_of = [=](const ports::SamplingRow& row) {
    return std::span(adjustments + row.first_adjustment, row.adjustment_count);
  };
  return [=](int64_t rows, ThreadPool& pool) {
    for (const ports::SamplingRow& row : std::span(settings, rows)) {
      if (row.first_adjustment < 0 || row.adjustment_count < 0 ||
          row.adjustment_count > most_adjustments - row.first_adjustment) {
        return Invalid("the adjustments of row ", &row - settings, " are out of range; there are ", most_adjustments);
      }
      RETURN_IF_ERROR(CheckIndices("mask", &row.mask, 1, rows + 1));
      for (const ports::Adjustment& adjustment : adjustments_of(row)) {
        RETURN_IF_ERROR(CheckIndices("token", &adjustment.token, 1, logits.columns));
      }
    }
    return ForRows(rows, logits.columns, pool, [&](int64_t row, RowStorage& storage) {
      const int mask = settings[row].mask;
      result[row] =
          SampleRow(logits.Row(row, storage.first), settings[row], adjustments_of(settings[row]),
                    mask == 0 ? std::span<const uint32_t>() : std::span(masks + (mask - 1) * mask_words, mask_words));
    });
  };
}

Work DecodeOverlay(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const OverlayKind kind = reader.Choice(OverlayKind::kAdd);
  const Matrix input = reader.NextMatrix(most, columns);
  const int64_t source_rows = reader.Size();
  const Matrix source = reader.NextMatrix(source_rows, columns);
  const auto* const indices = reader.Input<int32_t>(most);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    for (const int32_t& index : std::span(indices, rows)) {
      if (index >= 0) RETURN_IF_ERROR(CheckIndices("row", &index, 1, source_rows));
    }
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<float> out(result + row * columns, columns);
      if (indices[row] < 0) return ToFloats(input.type, input.At(row), out);
      ToFloats(source.type, source.At(indices[row]), out);
      if (kind == OverlayKind::kAdd) AddScaled(input.Row(row, storage.first), 1, out.data());
    });
  };
}

Work DecodeBlendRows(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const int64_t table_rows = reader.Size();
  const Matrix table = reader.NextMatrix(table_rows, columns);
  const int64_t terms = reader.Size();
  const auto* const indices = reader.Input<int32_t>(most, terms);
  const Matrix weights = reader.NextMatrix(most, terms);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    RETURN_IF_ERROR(CheckIndices("row", indices, rows * terms, table_rows));
    return ForRows(rows, columns * terms, pool, [&](int64_t row, RowStorage& storage) {
      float* const out = result + row * columns;
      std::fill_n(out, columns, 0.0F);
      const std::span<const float> factors = weights.Row(row, storage.first);
      for (int64_t term = 0; term < terms; ++term) {
        AddScaled(table.Row(indices[row * terms + term], storage.second), factors[term], out);
      }
    });
  };
}

Work DecodeLayerNorm(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const float epsilon = reader.Real();
  const Matrix input = reader.NextMatrix(most, columns);
  const Matrix gain = reader.NextMatrix(1, columns);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<float> out(result + row * columns, columns);
      Centre(input.Row(row, storage.first), out.data());
      RmsNorm(out, gain.Row(0, storage.second).data(), epsilon, out.data());
    });
  };
}

Work DecodeSpanAttention(StepReader& reader, int64_t most) {
  SpanAttention attention = {.cache = reader.NextCache(), .scale = reader.Real()};
  attention.queries = reader.NextMatrix(most, attention.cache.layout.heads * attention.cache.layout.head_size);
  const auto* const spans = reader.Input<Span>(most);
  attention.result = reader.Result<float>(most, attention.queries.columns);
  return [=](int64_t rows, ThreadPool& pool) { return attention.Run(std::span(spans, rows), pool); };
}

Work DecodeMultiplyCount(StepReader& reader, int64_t most) {
  const int64_t factor = reader.Integer(1, StepReader::kMaxSize / most);
  auto* const result = reader.Result<int32_t>(1);
  return [=](int64_t rows, ThreadPool&) {
    *result = static_cast<int32_t>(rows * factor);
    return absl::OkStatus();
  };
}

Work DecodeQuantize(StepReader& reader, int64_t most, Experts experts) {
  const int64_t columns = reader.Size();
  const Matrix input = reader.NextMatrix(most, columns);
  const int64_t runs = reader.Size();
  reader.Require(columns % runs == 0, "its scales do not divide its columns");
  const auto* const scales = reader.Input<float>(experts.count, runs);
  auto* const result = reader.Result<std::byte>(most, columns);
  const int64_t size = columns / runs;
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<const float> values = input.Row(row, storage.first);
      for (int64_t run = 0; run < runs; ++run) {
        Quantize(values.subspan(run * size, size), scales[experts.Of(row) * runs + run],
                 result + row * columns + run * size);
      }
    });
  };
}

Work DecodeRoundToFp8(StepReader& reader, int64_t most) {
  const int64_t columns = reader.Size();
  const int64_t group_size = reader.Integer(1, columns);
  const Matrix input = reader.NextMatrix(most, columns);
  auto* const result = reader.Result<float>(most, columns);
  return [=](int64_t rows, ThreadPool& pool) {
    return ForRows(rows, columns, pool, [&](int64_t row, RowStorage& storage) {
      const std::span<const float> values = input.Row(row, storage.first);
      for (int64_t column = 0; column < columns; column += group_size) {
        RoundToFp8(values.subspan(column, std::min(group_size, columns - column)), result + row * columns + column);
      }
    });
  };
}

Work DecodeRoute(StepReader& reader, int64_t most) {
  const int64_t experts = reader.Size();
  const int64_t choices = reader.Integer(1, std::min(experts, StepReader::kMaxSize / most));
  const Route route = {.choices = choices,
                       .renormalize = reader.Integer(0, 1) == 1,
                       .logits = reader.NextMatrix(most, experts),
                       .tokens = reader.Result<int32_t>(most, choices),
                       .experts = reader.Result<int32_t>(most, choices),
                       .rows = reader.Result<int32_t>(most, choices),
                       .weights = reader.Result<float>(most, choices)};
  return [route](int64_t rows, ThreadPool& pool) {
    route.Run(rows, pool);
    return absl::OkStatus();
  };
}

using Decoder = Work (*)(StepReader& reader, int64_t most_rows);

// In the order of HostKind.
constexpr std::array<Decoder, static_cast<size_t>(fb::HostKind::MAX) + 1> kDecoders =
    std::to_array<Decoder>({DecodeCopy,
                            DecodeUnary,
                            DecodeBinary,
                            WithoutExperts<DecodePermuteColumns>,
                            DecodeGather,
                            DecodeGatherWeight,
                            DecodeFeedTokens,
                            DecodeRmsNorm,
                            DecodeRopeTable,
                            DecodeRope,
                            WithoutExperts<DecodeMatmul>,
                            DecodeKvWrite,
                            DecodeAttention,
                            DecodeSample,
                            DecodeOverlay,
                            DecodeBlendRows,
                            DecodeLayerNorm,
                            DecodeSpanAttention,
                            DecodeMultiplyCount,
                            WithoutExperts<DecodeQuantize>,
                            DecodeRoundToFp8,
                            DecodeRoute,
                            WithExperts<DecodeMatmul>,
                            WithExperts<DecodePermuteColumns>,
                            WithExperts<DecodeQuantize>});

}  // namespace

absl::StatusOr<Step> DecodeStep(const fb::Step& step, const Addresses& addresses) {
  const auto kind = static_cast<size_t>(step.work_as_Host()->kind());
  if (kind >= kDecoders.size()) return Invalid("its kind, ", kind, ", is unknown");
  StepReader reader(step, addresses);
  const Count rows = reader.NextCount();
  Work work = kDecoders[kind](reader, rows.most);
  RETURN_IF_ERROR(reader.Finish());
  return [rows, work = std::move(work)](ThreadPool& pool) {
    RETURN_IF_ERROR(rows.Check());
    return work(*rows.value, pool);
  };
}

}  // namespace vlmc::cpu
