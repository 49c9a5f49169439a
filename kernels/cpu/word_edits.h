#pragma once

// The words in which two versions of a chunk differ. Writing only those brings the old version up
// to date without touching most of its memory.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace tensorcas::kernels {

/// The four bytes at four times the position become the value.
struct WordEdit {
  std::uint32_t position;
  std::uint32_t value;
};

/// Compares `count` words at any alignment. Returns the number of changes, or nothing if `room` is
/// too small for them.
std::optional<std::size_t> find_word_edits(const std::byte* before, const std::byte* after,
                                           std::size_t count, std::span<WordEdit> room);

void apply_word_edits(std::span<const WordEdit> changes, std::byte* bytes);

}  // namespace tensorcas::kernels
