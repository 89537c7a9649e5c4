#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace vlmc {

using Progress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

// Draws a bar for each stage on stderr if that is a terminal. A bar is wiped when its stage ends, or when the last copy
// of the function goes.
Progress MakeProgressBars();

}  // namespace vlmc
