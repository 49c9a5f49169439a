#pragma once

// These are the names that a store gives to its files and folders. docs/format.md describes what
// each one holds.

#include <array>
#include <cstdint>

namespace tensorcas {

inline constexpr std::array kCanaryFiles = {"canary", "spare-canary"};
inline constexpr const char* kConfigFile = "config";
inline constexpr const char* kLogFolder = "log";
inline constexpr const char* kSpareLogFolder = "spare-log";
inline constexpr const char* kPackFolder = "packs";
inline constexpr const char* kTwinFolder = "spare-packs";
inline constexpr const char* kReserveFolder = "reserves";
inline constexpr const char* kSummaryFolder = "summaries";

/// A pack ends with the object that takes it past this size.
inline constexpr std::uint64_t kPackSize = std::uint64_t{64} << 20;
/// No pack is larger, with its table and its parity.
inline constexpr std::uint64_t kLargestPack = kPackSize + (std::uint64_t{8} << 20);

}  // namespace tensorcas
