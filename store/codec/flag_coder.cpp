#include "store/codec/flag_coder.h"

#include <algorithm>

namespace tensorcas {
namespace {

using kernels::bytes_for_bits;
using kernels::flag_words;
using kernels::FlagCoder;

void clear_after(std::uint64_t* flags, std::size_t count) {
  if (count % 64 != 0) flags[count / 64] &= (std::uint64_t{1} << count % 64) - 1;
}

/// Each flag becomes the parity of those up to it.
void undo_toggles(std::span<std::uint64_t> words) {
  std::uint64_t before = 0;
  for (std::uint64_t& word : words) {
    for (int shift = 1; shift < 64; shift *= 2) word ^= word << shift;
    word ^= before;
    before = 0 - (word >> 63);
  }
}

[[noreturn]] void refuse_list() { throw CorruptError("a list of positions is invalid"); }

}  // namespace

std::byte* FlagEncoder::encode(const std::uint64_t* flags, std::size_t count, std::byte* out) {
  const auto [ones, toggles] = kernels::count_flags(flags, count);
  const FlagCoder coder = kernels::choose_flag_coder(count, ones, toggles);
  out = put_value(coder, out);
  if (coder == FlagCoder::kRaw)
    return std::copy_n(reinterpret_cast<const std::byte*>(flags), bytes_for_bits(count), out);

  std::uint32_t listed = ones;
  if (coder != FlagCoder::kOnes) {
    const bool lists_zeros = coder == FlagCoder::kZeros;
    listed = lists_zeros ? count - ones : toggles;
    for (std::size_t i = 0; i < flag_words(count); ++i) {
      const std::uint64_t before = flags[i] << 1 | (i > 0 ? flags[i - 1] >> 63 : 0);
      listed_.words()[i] = lists_zeros ? ~flags[i] : flags[i] ^ before;
    }
    clear_after(listed_.words(), count);
    flags = listed_.words();
  }
  out = put_value(listed, out);
  if (listed == 0) return out;
  const std::uint32_t high_size = kernels::list_flags(flags, count, listed, out, high_.bytes());
  out += bytes_for_bits(listed * kernels::gap_bits(count, listed));
  return std::copy_n(high_.bytes(), high_size, put_value(high_size, out));
}

StoredFlags::StoredFlags(WireReader& in, std::size_t count)
    : count_(count), coder_(in.get<FlagCoder>()) {
  if (coder_ == FlagCoder::kRaw) {
    array_ = in.raw(bytes_for_bits(count));
    return;
  }
  list_.listed = in.get<std::uint32_t>();
  in.expect(coder_ <= FlagCoder::kToggles && list_.listed <= count, "its flags are invalid");
  if (list_.listed == 0) return;
  list_.low = in.raw(bytes_for_bits(list_.listed * kernels::gap_bits(count, list_.listed)));
  list_.high = in.sized();
}

void StoredFlags::decode(std::uint64_t* flags) const {
  const std::span<std::uint64_t> words(flags, flag_words(count_));
  if (coder_ == FlagCoder::kRaw) {
    std::copy(array_.begin(), array_.end(), reinterpret_cast<std::byte*>(flags));
  } else if (list_.listed == 0) {
    std::ranges::fill(words, 0);
  } else if (!kernels::flags_from_list(list_, count_, flags)) {
    refuse_list();
  }
  if (coder_ == FlagCoder::kZeros) {
    for (std::uint64_t& word : words) word = ~word;
  }
  if (coder_ == FlagCoder::kToggles) undo_toggles(words);
  clear_after(flags, count_);
}

std::optional<std::size_t> StoredFlags::listed_ones() const {
  return coder_ == FlagCoder::kOnes ? std::optional(list_.listed) : std::nullopt;
}

void StoredFlags::decode_positions(std::uint32_t* positions) const {
  if (list_.listed > 0 && !kernels::positions_from_list(list_, count_, positions)) refuse_list();
}

}  // namespace tensorcas
