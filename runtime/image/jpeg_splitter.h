#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/image/jpeg_codes.h"
#include "runtime/image/pixel_buffer.h"
#include "support/file.h"

namespace vlmc::image {

// Cuts the one Huffman scan of a JPEG without restart markers into scans that decode alone. A row is one of MCUs.
//
// Where a row starts is known only from the codes before it, so one thread walks those while others decode behind it.
// DC values are differences, so the first of each component in a cut is written again, in full.
class JpegSplitter {
 public:
  // `info` has read the header, which `scan` follows. Nothing for tables or a layout that no usual encoder writes.
  static std::optional<JpegSplitter> Create(const jpeg_decompress_struct& info, Bytes scan);

  // Finds where the rows up to `end` start. False if their data is damaged.
  bool WalkTo(int end);
  // Appends a scan of those rows, and the marker that ends a file. Once WalkTo(end) is done, any thread may call it.
  void AppendScan(int begin, int end, std::string& file) const;
  // Gives a decoder of such a scan the codes for full DC values, which the file may have had no need of.
  void CompleteTables(jpeg_decompress_struct& info) const;

 private:
  struct Block {
    int component;
    const HuffmanCodes* dc;
    const HuffmanCodes* ac;
    const HuffmanCodes* complete_dc;
  };

  struct RowStart {
    int64_t position = 0;
    std::array<int, MAX_COMPS_IN_SCAN> dc = {};
  };

  const HuffmanCodes* CodesOf(const JHUFF_TBL* table);
  bool AddComponent(const jpeg_decompress_struct& info, int component);
  void Unstuff(Bytes scan);

  std::map<int, JHUFF_TBL> complete_tables_;        // By their numbers in the file.
  std::map<const JHUFF_TBL*, HuffmanCodes> codes_;  // The keys only tell tables apart.
  std::vector<Block> blocks_;                       // Of one MCU.
  int64_t row_mcus_ = 0;
  PixelBuffer data_;
  int64_t data_bits_ = 0;
  std::vector<RowStart> starts_;
  int walked_ = 0;
};

}  // namespace vlmc::image
