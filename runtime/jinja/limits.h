#pragma once

#include <cstddef>

namespace vlmc::jinja {

// The largest released templates are some tens of KiB.
inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
// Of statements and of expressions in the source. Each operator of a chain such as `a + b + c` is a level.
inline constexpr int kMaxNesting = 256;

// A step is one expression, statement or item visited, or kBytesPerStep bytes searched. A message takes about 100.
inline constexpr size_t kMaxSteps = 100'000'000;
inline constexpr size_t kBytesPerStep = 32;
// Of evaluation and of data. A macro call takes about five levels.
inline constexpr int kMaxDepth = 2000;
// Of the output and of any text on the way to it.
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
// Of all values made during one rendering, since none is freed before its end.
inline constexpr size_t kMaxMemoryBytes = size_t{1} << 30;
// The same as in Jinja's sandbox.
inline constexpr size_t kMaxRangeItems = 100'000;

}  // namespace vlmc::jinja
