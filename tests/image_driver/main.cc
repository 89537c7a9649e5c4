// Lets Python tests and timings use the image library: `image_driver FILE [WIDTH HEIGHT bicubic|lanczos] > OUT.ppm`.
// With `--time` before FILE it prints the least wall and CPU milliseconds of several runs in place of the image.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/image/image.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

void PrintTime(absl::FunctionRef<void()> work) {
  using Clock = std::chrono::steady_clock;
  double wall = 1e9;
  double cpu = 1e9;
  for (int run = 0; run < 7; ++run) {
    const Clock::time_point start = Clock::now();
    const std::clock_t cpu_start = std::clock();
    work();
    cpu = std::min(cpu, 1e3 * (std::clock() - cpu_start) / CLOCKS_PER_SEC);
    wall = std::min(wall, std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::printf("{\"wall_ms\": %.2f, \"cpu_ms\": %.2f}\n", wall, cpu);
}

absl::Status Run(std::vector<std::string> arguments) {
  const bool timing = std::erase(arguments, "--time") > 0;
  if (arguments.size() != 1 && arguments.size() != 4) {
    return Invalid("usage: image_driver [--time] FILE [WIDTH HEIGHT bicubic|lanczos]");
  }
  ASSIGN_OR_RETURN(const std::string file, ReadFile(arguments[0]));
  ASSIGN_OR_RETURN(Image image, DecodeImage(AsBytes(file)));
  ASSIGN_OR_RETURN(const ImageSize measured, MeasureImage(AsBytes(file)));
  if (measured != image.size) return Invalid("the measured size is not the decoded one");
  if (arguments.size() == 4) {
    const ImageSize size = {std::stoi(arguments[1]), std::stoi(arguments[2])};
    const Filter filter = arguments[3] == "lanczos" ? Filter::kLanczos : Filter::kBicubic;
    if (timing) PrintTime([&] { Resize(image, size, filter); });
    image = Resize(image, size, filter);
  } else if (timing) {
    PrintTime([&] { DecodeImage(AsBytes(file)).IgnoreError(); });
  }
  if (!timing) {
    std::printf("P6 %d %d 255\n", image.size.width, image.size.height);
    std::fwrite(image.rgb.data(), 1, image.rgb.size(), stdout);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) {
  const absl::Status status = vlmc::Run({argv + 1, argv + argc});
  if (!status.ok()) vlmc::Log(status.message());
  return status.ok() ? 0 : 1;
}
