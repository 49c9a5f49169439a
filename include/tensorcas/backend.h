#pragma once

// The one seam between a store and the place that holds its files. File names are chosen by the
// store and look like "config" or "packs/1f3a"; no user text is ever part of one. Failures throw
// IoError. Its code is ETIMEDOUT if the place cannot be reached, which is never taken for damage.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas {

/// Streams one new file. Destroying it before publish() discards what was appended.
class FileWriter {
 public:
  virtual ~FileWriter() = default;
  virtual void append(ByteSpan bytes) = 0;
  /// Makes the whole file visible at once, in the place of any other with its name. When this
  /// returns, the file survives power loss.
  virtual void publish() = 0;
};

/// Reads one immutable file, from one thread at a time.
class FileReader {
 public:
  virtual ~FileReader() = default;
  virtual std::uint64_t size() const = 0;
  /// Returns the number of bytes read, which is short only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, MutableByteSpan into) = 0;
  /// read(), for a caller that has no plan but is likely to want what lies nearby.
  virtual std::size_t read_among_others(std::uint64_t offset, MutableByteSpan into) {
    return read(offset, into);
  }
  /// A hint that this range will be read soon.
  virtual void prefetch(std::uint64_t /*offset*/, std::uint64_t /*size*/) {}
};

struct DiskUsage {
  std::uint64_t bytes = 0;
  std::uint64_t files = 0;
};

/// Must be safe to call from several threads at once.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The path or URL, for messages and to tell stores apart.
  virtual std::string location() const = 0;

  virtual std::unique_ptr<FileWriter> create(const std::string& name) = 0;
  /// Creates the file atomically and durably, or returns false if it exists.
  virtual bool put_if_absent(const std::string& name, ByteSpan bytes) = 0;
  /// Null if there is no such file.
  virtual std::unique_ptr<FileReader> open(const std::string& name) = 0;
  /// open(), for a file that was written with this size, or at most this. A backend may take that
  /// on trust, and the reads then come short if it is wrong.
  virtual std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t /*size*/) {
    return open(name);
  }
  /// The published entries directly in `folder` ("" is the top), in any order.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  /// Removing a file that does not exist succeeds.
  virtual void remove(const std::string& name) = 0;

  /// Writes a whole file, atomically and durably, in the place of any other with its name.
  void put(const std::string& name, ByteSpan bytes) {
    const auto file = create(name);
    file->append(bytes);
    file->publish();
  }
  /// Like put(), but a power cut may leave the file missing or damaged.
  virtual void put_unsynced(const std::string& name, ByteSpan bytes) { put(name, bytes); }
  /// Creates an empty file that need not survive power loss.
  virtual void touch(const std::string& name) { put_if_absent(name, {}); }
  /// What unpublished writers have left in `folder`, for open() and remove(). Each such name ends
  /// with the one that it was to be published under.
  virtual std::vector<std::string> list_unfinished(const std::string& /*folder*/) { return {}; }
  /// Nothing if there is no known limit.
  virtual std::optional<std::uint64_t> free_space() { return std::nullopt; }
  /// Of everything in the store's place. Nothing if that cannot be told.
  virtual std::optional<DiskUsage> usage() { return std::nullopt; }
  /// put_if_absent() on a full disk. The file `donor` goes, and the new one gets its space, if
  /// possible without any moment in which another program could take that.
  virtual bool put_in_place_of(const std::string& donor, const std::string& name, ByteSpan bytes) {
    remove(donor);
    return put_if_absent(name, bytes);
  }
  /// Keeps a file from being purged for its age. Returns whether it had become old.
  virtual bool refresh(const std::string& /*name*/) { return false; }
  /// Whether a small save may put its data into its commit record. That needs a put_if_absent()
  /// that never leaves part of a file, and the right to delete what other users wrote.
  virtual bool takes_inline_packs() const { return false; }
  /// Whether each call costs a round trip, so that the store should make few, large and parallel
  /// ones.
  virtual bool is_remote() const { return false; }
  /// For how long open() may go on denying a file that another host has created, and list() may
  /// show the past. put_if_absent() is never out of date.
  virtual std::chrono::milliseconds lag() const { return {}; }
};

/// Files in a folder, on this host or shared with others. The first write creates it.
std::shared_ptr<Backend> local_backend(const std::string& folder);

}  // namespace tensorcas
