#pragma once

// The little-endian encoding that every stored structure uses.

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "support/bytes.h"
#include "tensorcas/error.h"

namespace tensorcas {

template <class T>
concept Packed = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T>;

class WireWriter {
 public:
  WireWriter() = default;
  /// For a long result, which would otherwise be copied each time that it outgrows its memory.
  explicit WireWriter(std::size_t expected_size) { bytes_.reserve(expected_size); }

  template <Packed T>
  WireWriter& put(const T& value) {
    return raw(std::as_bytes(std::span(&value, 1)));
  }
  WireWriter& raw(ByteSpan bytes);
  /// A 32-bit length, then the bytes.
  WireWriter& sized(ByteSpan bytes);
  WireWriter& text(std::string_view text) { return sized(bytes_of(text)); }
  /// A 32-bit count, then the values.
  template <Packed T>
  WireWriter& array(std::span<const T> values) {
    return count(values.size()).raw(std::as_bytes(values));
  }
  /// 32 bits; throws LimitError if that is too few.
  WireWriter& count(std::size_t value);

  ByteSpan bytes() const { return bytes_; }
  Bytes take() { return std::move(bytes_); }

 private:
  Bytes bytes_;
};

/// Never reads or allocates past its input. Throws CorruptError, naming `what` is malformed.
class WireReader {
 public:
  WireReader(ByteSpan bytes, const char* what) : rest_(bytes), what_(what) {}

  template <Packed T>
  T get() {
    T value;
    std::memcpy(&value, raw(sizeof value).data(), sizeof value);
    return value;
  }
  ByteSpan raw(std::size_t size) {
    expect(size <= rest_.size(), "it ends early");
    const ByteSpan bytes = rest_.first(size);
    rest_ = rest_.subspan(size);
    return bytes;
  }
  ByteSpan sized() { return raw(get<std::uint32_t>()); }
  std::string text() { return std::string(text_of(sized())); }
  template <Packed T>
  std::vector<T> array() {
    const ByteSpan bytes = raw(get<std::uint32_t>() * sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  ByteSpan rest() { return raw(rest_.size()); }

  bool at_end() const { return rest_.empty(); }
  void expect_end() const { expect(at_end(), "bytes follow its end"); }
  void expect(bool condition, const char* otherwise) const {
    if (!condition) fail(otherwise);
  }

 private:
  [[noreturn]] void fail(const char* reason) const;

  ByteSpan rest_;
  const char* what_;
};

/// Throws the FormatError for something that a later version of the format added.
[[noreturn]] void refuse_newer(const std::string& what);

}  // namespace tensorcas
