#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

namespace emulation {

/// The memory of all emulated devices: one mapping that is inaccessible except while work runs.
/// Addresses are never reused, and ASan sees each allocation's exact bounds.
class DeviceMemory {
 public:
  DeviceMemory();

  /// Null if there is no room.
  void* allocate(std::size_t bytes, int device);
  bool free(void* memory);

  /// The two halves of allocate(): addresses, and then memory for some of them.
  void* reserve(std::size_t bytes);
  void map(void* memory, std::size_t bytes, int device);

  std::size_t size_of(const void* allocation) const;
  bool contains(const void* memory) const;
  /// Empty unless all of these bytes are allocated.
  std::optional<int> device_of(const void* memory, std::size_t bytes) const;
  std::uint64_t live_bytes() const { return live_bytes_; }

  /// Calls nest.
  void open();
  void close();

 private:
  struct Allocation {
    std::size_t size;
    int device;
  };

  char* arena_;
  std::size_t used_ = 0;
  std::map<const char*, Allocation> live_;
  std::uint64_t live_bytes_ = 0;
  int open_count_ = 0;
};

}  // namespace emulation
