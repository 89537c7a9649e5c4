#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "gtest/gtest.h"

namespace vlmc {

// A new temporary folder.
class Folder {
 public:
  Folder() {
    std::string name = testing::TempDir() + "vlmc-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  void Write(const std::filesystem::path& name, std::string_view contents) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    // A new file leaves mappings of the old one intact.
    Remove(name);
    std::ofstream(path_ / name, std::ios::binary) << contents;
  }
  void Remove(const std::filesystem::path& name) const { std::filesystem::remove(path_ / name); }

 private:
  std::filesystem::path path_;
};

}  // namespace vlmc
