#include "runtime/image/jpeg_splitter.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

#include "support/math.h"

namespace vlmc::image {
namespace {

// A cut's first DC value is one that WalkTo accepted, plus a difference.
constexpr int kMaxDcBits = 12;
// The end of the data is looked for after each MCU, in which a coefficient takes under four bytes.
constexpr size_t kOverrunBytes = size_t{4} * D_MAX_BLOCKS_IN_MCU * DCTSIZE2 + 16;

// Puts a zero after each 0xFF, as a scan has it.
class BitWriter {
 public:
  explicit BitWriter(std::string& out) : out_(out) {}

  void Put(uint32_t value, int bits) {
    buffer_ = buffer_ << bits | value;
    for (count_ += bits; count_ >= 8; count_ -= 8) {
      const auto byte = static_cast<char>(buffer_ >> (count_ - 8));
      out_ += byte;
      if (byte == '\xFF') out_ += '\0';
    }
  }

  void Copy(const uint8_t* data, int64_t begin, int64_t end) {
    for (BitReader reader(data, begin); begin < end;) {
      const auto bits = static_cast<int>(std::min<int64_t>(end - begin, 24));
      Put(reader.Peek(bits), bits);
      reader.Skip(bits);
      begin += bits;
    }
  }

  void PutDc(const HuffmanCodes& codes, int value) {
    const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(std::abs(value))));
    const HuffmanCodes::Code code = codes.CodeOf(bits);
    Put(code.bits >> (HuffmanCodes::kMaxLength - code.length), code.length);
    Put(value < 0 ? value + (1 << bits) - 1 : value, bits);
  }

  void Finish() {
    Put(0x7F, 7);
    out_ += "\xFF\xD9";
  }

 private:
  std::string& out_;
  uint64_t buffer_ = 0;
  int count_ = 0;
};

// Codes of the greatest length come last, so adding some changes no other.
JHUFF_TBL WithAllDcCodes(JHUFF_TBL table) {
  size_t count = std::accumulate(table.bits + 1, std::end(table.bits), size_t{0});
  for (uint8_t symbol = 0; symbol <= kMaxDcBits && count < UINT8_MAX; ++symbol) {
    if (std::ranges::count(std::span(table.huffval, count), symbol) > 0) continue;
    table.huffval[count++] = symbol;
    ++table.bits[HuffmanCodes::kMaxLength];
  }
  return table;
}

}  // namespace

std::optional<JpegSplitter> JpegSplitter::Create(const jpeg_decompress_struct& info, Bytes scan) {
  // A lone component's MCU is one block, whatever the header says.
  if (info.comps_in_scan == 1 && info.max_h_samp_factor * info.max_v_samp_factor > 1) return std::nullopt;
  JpegSplitter splitter;
  for (int component = 0; component < info.comps_in_scan; ++component) {
    if (!splitter.AddComponent(info, component)) return std::nullopt;
  }
  if (splitter.blocks_.size() > D_MAX_BLOCKS_IN_MCU) return std::nullopt;
  splitter.row_mcus_ = CeilDiv(info.image_width, int64_t{info.max_h_samp_factor} * DCTSIZE);
  splitter.starts_.resize(CeilDiv(info.image_height, int64_t{info.max_v_samp_factor} * DCTSIZE) + 1);
  splitter.Unstuff(scan);
  return splitter;
}

const HuffmanCodes* JpegSplitter::CodesOf(const JHUFF_TBL* table) {
  if (table == nullptr) return nullptr;
  if (const auto known = codes_.find(table); known != codes_.end()) return &known->second;
  std::optional<HuffmanCodes> codes = HuffmanCodes::Create(*table);
  return codes ? &codes_.emplace(table, *std::move(codes)).first->second : nullptr;
}

bool JpegSplitter::AddComponent(const jpeg_decompress_struct& info, int component) {
  const jpeg_component_info& about = *info.cur_comp_info[component];
  if (std::max(about.dc_tbl_no, about.ac_tbl_no) >= NUM_HUFF_TBLS) return false;
  const JHUFF_TBL* dc_table = info.dc_huff_tbl_ptrs[about.dc_tbl_no];
  Block block = {
      .component = component, .dc = CodesOf(dc_table), .ac = CodesOf(info.ac_huff_tbl_ptrs[about.ac_tbl_no])};
  if (block.dc == nullptr || block.ac == nullptr) return false;
  block.complete_dc = CodesOf(&complete_tables_.emplace(about.dc_tbl_no, WithAllDcCodes(*dc_table)).first->second);
  if (block.complete_dc == nullptr || block.complete_dc->CodeOf(kMaxDcBits).length == 0) return false;
  blocks_.insert(blocks_.end(), int64_t{about.h_samp_factor} * about.v_samp_factor, block);
  return true;
}

// Keeps what comes before the first marker, without the zero that follows each 0xFF.
void JpegSplitter::Unstuff(Bytes scan) {
  std::string_view rest = AsText(scan);
  data_.resize(rest.size() + kOverrunBytes);
  size_t size = 0;
  while (true) {
    const size_t found = std::min(rest.find('\xFF'), rest.size());
    const bool is_data = found + 1 < rest.size() && rest[found + 1] == '\0';
    size += rest.copy(reinterpret_cast<char*>(&data_[size]), found + (is_data ? 1 : 0));
    if (!is_data) break;
    rest.remove_prefix(found + 2);
  }
  std::memset(&data_[size], 0, kOverrunBytes);
  data_bits_ = static_cast<int64_t>(size) * 8;
}

bool JpegSplitter::WalkTo(int end) {
  RowStart start = starts_[walked_];
  BitReader reader(data_.data(), start.position);
  while (walked_ < end) {
    for (int64_t mcu = 0; mcu < row_mcus_; ++mcu) {
      for (const Block& block : blocks_) {
        const std::optional<int> difference = block.dc->ReadDifference(reader);
        if (!difference || !block.ac->SkipCoefficients(reader)) return false;
        start.dc[block.component] += *difference;
      }
      if (reader.position() > data_bits_) return false;
    }
    if (std::ranges::any_of(start.dc, [](int value) { return std::abs(value) >= 1 << (kMaxDcBits - 1); })) return false;
    start.position = reader.position();
    starts_[++walked_] = start;
  }
  return true;
}

void JpegSplitter::AppendScan(int begin, int end, std::string& file) const {
  const int64_t bytes = (starts_[end].position - starts_[begin].position) / 8;
  file.reserve(file.size() + bytes + bytes / 16);
  BitWriter writer(file);
  RowStart start = starts_[begin];
  BitReader reader(data_.data(), start.position);
  for (const Block& block : blocks_) {
    const int difference = block.dc->ReadDifference(reader).value_or(0);
    writer.PutDc(*block.complete_dc, std::exchange(start.dc[block.component], 0) + difference);
    const int64_t coefficients = reader.position();
    block.ac->SkipCoefficients(reader);
    writer.Copy(data_.data(), coefficients, reader.position());
  }
  writer.Copy(data_.data(), reader.position(), starts_[end].position);
  writer.Finish();
}

void JpegSplitter::CompleteTables(jpeg_decompress_struct& info) const {
  for (const auto& [number, table] : complete_tables_) {
    if (info.dc_huff_tbl_ptrs[number] != nullptr) *info.dc_huff_tbl_ptrs[number] = table;
  }
}

}  // namespace vlmc::image
