#pragma once

// A writer refuses what passes these, so that all it stores can be loaded. A reader refuses too,
// before it allocates, so that a few bytes from a stranger cannot ask for unbounded memory.

#include <cstdint>

namespace tensorcas {

inline constexpr std::uint64_t kMaxTensors = std::uint64_t{1} << 22;
inline constexpr std::uint64_t kMaxStructureBytes = std::uint64_t{4} << 30;
/// The children and payloads of one node, or of a snapshot's tensors or storages together.
inline constexpr std::uint64_t kMaxNodeBytes = std::uint64_t{1} << 30;
/// The same as they are stored, with their kinds, lengths and folds.
inline constexpr std::uint64_t kMaxStoredNodeBytes = kMaxNodeBytes + kMaxNodeBytes / 4;

}  // namespace tensorcas
