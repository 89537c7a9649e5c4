#include "codegen/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <openssl/sha.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

#include "codegen/cuda/kernel_headers.inc"

constexpr std::array kFlags = {"--gpu-architecture=sm_90a", "--std=c++20", "--device-as-default-execution-space"};

// NVRTC is 104 MiB and the cpu target does not need it, so it is opened on first use.
void* Library() {
  static void* const library = [] {
    if (void* found = dlopen("libnvrtc.so.13", RTLD_NOW)) return found;
    const char* home = std::getenv("CUDA_HOME");
    return dlopen(absl::StrCat(home != nullptr ? home : "/usr/local/cuda", "/lib64/libnvrtc.so.13").c_str(), RTLD_NOW);
  }();
  return library;
}

#define NVRTC(function) reinterpret_cast<decltype(&(function))>(dlsym(Library(), #function))

// Empty where there is no place for a cache.
std::filesystem::path CacheFolder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (auto folder = variable("VLMC_CACHE_DIR"); !folder.empty()) return folder;
  if (const auto folder = variable("XDG_CACHE_HOME"); !folder.empty()) return folder / "vlmc/kernels";
  if (const auto folder = variable("HOME"); !folder.empty()) return folder / ".cache/vlmc/kernels";
  return {};
}

std::string Sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return absl::BytesToHexString(AsText(std::as_bytes(std::span(digest))));
}

std::string CacheKey(const std::string& source, KernelForm form) {
  static const std::string toolchain = [] {
    int major = 0;
    int minor = 0;
    NVRTC(nvrtcVersion)(&major, &minor);
    return Sha256(absl::StrCat(major, ".", minor, absl::StrJoin(kFlags, " "), absl::StrJoin(kHeaderTexts, "")));
  }();
  return Sha256(toolchain + source) + (form == KernelForm::kCubin ? ".cubin" : ".ptx");
}

absl::StatusOr<std::string> Run(const std::string& name, const std::string& source, KernelForm form) {
  nvrtcProgram program = nullptr;
  nvrtcResult result = NVRTC(nvrtcCreateProgram)(&program, source.c_str(), name.c_str(), std::size(kHeaderNames),
                                                 kHeaderTexts, kHeaderNames);
  const absl::Cleanup destroy = [&] { NVRTC(nvrtcDestroyProgram)(&program); };
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string text(size, '\0');
    get(program, text.data());
    return text;
  };
  if (result == NVRTC_SUCCESS) result = NVRTC(nvrtcCompileProgram)(program, kFlags.size(), kFlags.data());
  if (result != NVRTC_SUCCESS) {
    return absl::InternalError(absl::StrCat("NVRTC failed on kernel ", name, ": ", NVRTC(nvrtcGetErrorString)(result),
                                            "\n", fetch(NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog))));
  }
  if (form == KernelForm::kCubin) return fetch(NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN));
  std::string ptx = fetch(NVRTC(nvrtcGetPTXSize), NVRTC(nvrtcGetPTX));
  ptx.pop_back();  // The terminator.
  return ptx;
}

}  // namespace

absl::StatusOr<std::string> CompileKernel(const std::string& name, const std::string& source, KernelForm form) {
  if (Library() == nullptr) {
    return absl::FailedPreconditionError(
        "GPU targets need NVRTC, and libnvrtc.so.13 was not found; install CUDA 13 and set CUDA_HOME or "
        "LD_LIBRARY_PATH");
  }
  const std::filesystem::path folder = CacheFolder();
  if (folder.empty()) return Run(name, source, form);
  const std::filesystem::path path = folder / CacheKey(source, form);
  // An entry starts with its own digest, so a damaged one is compiled again rather than shipped.
  constexpr size_t kDigestSize = size_t{2} * SHA256_DIGEST_LENGTH;
  if (const auto entry = ReadFile(path); entry.ok() && entry->size() > kDigestSize) {
    std::string code = entry->substr(kDigestSize);
    if (entry->starts_with(Sha256(code))) return code;
  }
  ASSIGN_OR_RETURN(std::string code, Run(name, source, form));
  WriteFile(path, Sha256(code) + code).IgnoreError();  // A read-only cache only costs time.
  return code;
}

}  // namespace vlmc
