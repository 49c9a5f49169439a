#pragma once

// A BatchCodec turns objects into their stored form and back, many at a time, and computes their
// checksums on the way. The rest of the store encodes and decodes only through this interface.
//
// The plain bytes may be on the host or on a GPU, and the stored bytes are always on the host. What
// a codec makes of an object depends on that object and its base alone, never on the batch or the
// device.

#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "store/codec/codec.h"

namespace tensorcas {

/// An object of at most kChunkSize bytes to encode.
struct EncodeJob {
  ConstBuffer bytes{};
  Elements elements{};
  std::uint64_t seed = 0;  ///< Of the checksum.
};

struct EncodeResult {
  Encoded encoded{};
  std::uint64_t checksum = 0;  ///< Of the plain bytes.
};

struct DecodeJob {
  Encoded encoded{};
  /// Its size is the object's. If its pointer is null, the result stays in the codec's memory.
  /// After a failure it may hold anything.
  MutableBuffer into{};
  std::uint64_t seed = 0;
  std::uint64_t checksum = 0;
};

struct DecodeResult {
  ByteSpan bytes{};              ///< On the host, and checked against the checksum.
  std::exception_ptr failure{};  ///< If this is set, it says why there are no bytes.
};

/// Gives the base of the job at a position, or nothing if that job is not a delta. The bytes need
/// to stay valid only until the next call.
using FetchBase = std::function<std::optional<ConstBuffer>(std::size_t job)>;

/// Each thread needs its own.
class BatchCodec {
 public:
  /// Gets each job's position and result, on the calling thread. The bytes are valid during that
  /// call, and those of the last job until the codec is used again.
  template <class Result>
  using Take = std::function<void(std::size_t job, const Result&)>;

  virtual ~BatchCodec() = default;

  /// A job with a base becomes a delta, even if that is larger than the plain bytes.
  virtual void encode(std::span<const EncodeJob> jobs, const FetchBase& base_of,
                      const Take<EncodeResult>& take) = 0;
  /// A job that is damaged, or whose base cannot be fetched, fails alone.
  virtual void decode(std::span<const DecodeJob> jobs, const FetchBase& base_of,
                      const Take<DecodeResult>& take) = 0;
};

/// A codec that computes on the CPU. It copies whatever is on a GPU across the bus, uncompressed.
std::unique_ptr<BatchCodec> make_cpu_codec(const Hooks& hooks = {});

}  // namespace tensorcas
