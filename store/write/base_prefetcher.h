#pragma once

// A save whose chunks have mostly changed needs nearly all of its parent's bases. At a URL, a
// BasePrefetcher then downloads each pack of those with one request, a little before it is needed.
// It checks the pack's table from the same download.

#include <map>
#include <mutex>

#include "store/read/read_session.h"
#include "store/write/delta_hints.h"

namespace tensorcas {

/// Many threads may call count() and before_reading() at once.
class BasePrefetcher {
 public:
  explicit BasePrefetcher(const StoreContext& store);

  /// Learns in which order the packs will be needed.
  void plan(std::span<const DeltaHints> hints, ReadSession& session);
  void count(std::size_t chunks, std::size_t new_chunks);
  void before_reading(const PackId& pack);
  const std::vector<PackId>& intact_packs() const { return intact_; }

 private:
  struct Planned {
    PackId id;
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t needed_bytes = 0;
    std::optional<PackRef> unchecked{};  // If the range reaches to the end of its table.
    std::unique_ptr<FileReader> file{};  // It keeps the download.
  };

  Backend& backend_;
  bool is_enabled_;
  std::vector<Planned> packs_;
  std::map<PackId, std::size_t> positions_;
  std::mutex mutex_;
  std::vector<PackId> intact_;
  std::size_t chunks_ = 0;
  std::size_t new_chunks_ = 0;
};

}  // namespace tensorcas
