#pragma once

// The parts of the codec "changes" that look at every element; docs/format.md describes it. The
// changed elements are packed, as flags.h does it. Elements may have any alignment, except in
// apply_fields().

#include <array>

#include "kernels/codec_spec.h"
#include "kernels/cpu/flags.h"

namespace tensorcas::kernels {

struct ChangeModel {
  ElementLayout layout{};
  std::uint32_t pivot = 0;
};

/// The flags of one class. There is room for one for each element, and kPackedSlack more bytes.
struct ClassFlags {
  std::uint64_t* flags = nullptr;
  std::size_t count = 0;
};

/// Deals the elements' flags out to their classes.
void split_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                   const std::uint64_t* flags, std::span<ClassFlags> classes);
/// How many flags of each class have been used.
using ClassPositions = std::array<std::size_t, kMostClasses>;
/// The reverse, for the next `count` elements. It takes each class's flags from `taken` on,
/// whatever its count says, and advances that.
void join_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                  std::span<const ClassFlags> classes, ClassPositions& taken, std::uint64_t* flags);

/// The pivot for `count` changed elements, which were `before` and are `now`.
std::uint32_t pivot_of_changes(ElementLayout layout, const std::byte* now, const std::byte* before,
                               std::size_t count);

/// Writes a symbol and a field for each, and returns the number of bits in the fields.
std::size_t encode_fields(const ChangeModel& model, const std::byte* now, const std::byte* before,
                          std::size_t count, std::byte* symbols, std::byte* fields);

/// `fields` may be read this far past its end.
inline constexpr std::size_t kFieldSlack = 2048 + kPackedSlack;

/// Turns the base's elements into the new ones, with the fields from the bit number `at` on, and
/// advances that. Returns false if the fields run out. The elements must be aligned, and have
/// kPackedSlack more bytes.
bool apply_fields(const ChangeModel& model, const std::byte* symbols,
                  std::span<const std::byte> fields, std::size_t& at, std::size_t count,
                  std::byte* elements);

/// What pack_flagged() and spread_flagged() do, for a few elements whose positions are known.
void pack_listed(const std::byte* elements, std::span<const std::uint32_t> positions,
                 std::size_t width, std::byte* packed);
void spread_listed(const std::byte* packed, std::span<const std::uint32_t> positions,
                   std::size_t width, std::byte* elements);

}  // namespace tensorcas::kernels
