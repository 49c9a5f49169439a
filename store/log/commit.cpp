#include "store/log/commit.h"

#include <fmt/core.h>
#include <cerrno>

#include "store/backend/latency.h"
#include "store/backend/reserve.h"
#include "store/log/config.h"
#include "store/log/log_files.h"
#include "store/log/log_tail.h"
#include "store/log/marker.h"
#include "support/unless_damaged.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

/// One try to create the record after a position.
class Attempt {
 public:
  Attempt(Backend& backend, const LogPosition& position, std::vector<Change> changes,
          const CommitOptions& options)
      : backend_(backend),
        position_(position),
        record_{position.record + 1, 0, std::move(changes)},
        uses_reserve_(options.is_maintenance || (count_of<RemoveName>(record_.changes) > 0 &&
                                                 count_of<SetName>(record_.changes) == 0)) {
    for (Change& change : record_.changes) {
      if (auto* fence = std::get_if<Fence>(&change))
        fence_ = *fence = {record_.number, random_id()};
    }
    encode(options.pack);
  }

  /// Nothing if another writer was first.
  std::optional<LogRecord> run() && {
    if (fence_) put(fence_->file(), fence_->id);
    const bool is_created = create();
    if (is_created) {
      try {
        backend_.put_unsynced(log_file(record_.number, kSpareLogFolder),
                              has_twin_ ? file_ : bytes_);
      } catch (const IoError&) {
        // The commit stands. repair makes the spares that are missing.
      }
    }
    // The number may have been free only because its record had been deleted.
    const auto summary = summary_if_overtaken(backend_, position_);
    if (summary ? summary->checksum_of(record_.number) == record_.checksum : is_created)
      return std::move(record_);
    if (fence_) backend_.remove(fence_->file());
    return std::nullopt;
  }

 private:
  void encode(const InlinePack* pack) {
    const std::uint64_t nonce = random_word();
    bytes_ = encode_record(record_.number, nonce, record_.changes);
    if (pack != nullptr) {
      const PackRef placed{pack->id.in_record(record_.number), pack->file_size(bytes_.size())};
      for (Change& change : record_.changes) {
        if (auto* add = std::get_if<AddPack>(&change); add != nullptr && add->pack.id == pack->id)
          add->pack = placed;
        if (auto* manifest = std::get_if<AddManifest>(&change)) {
          for (ManifestPage& page : manifest->pages) page.copy.pack = placed.id;
        }
      }
      bytes_ = encode_record(record_.number, nonce, record_.changes);
      file_ = pack->encode(bytes_, memory_);
      has_twin_ = has_twin(placed);
    }
    record_.checksum =
        WireReader(ByteSpan(bytes_).last(sizeof record_.checksum), "a record").get<std::uint64_t>();
  }

  bool put(const std::string& name, ByteSpan bytes) {
    return uses_reserve_ ? put_using_reserve(backend_, name, bytes)
                         : backend_.put_if_absent(name, bytes);
  }

  bool create() {
    if (!backend_.is_remote() && backend_.open(log_file(record_.number, kSpareLogFolder)))
      return false;
    if (put(log_file(record_.number), file_.empty() ? bytes_ : file_)) return true;
    // A request whose answer was lost is repeated, and then finds its own work.
    std::optional<std::optional<Bytes>> winner;
    eventually(backend_.lag(), [&] {
      winner =
          unless_damaged([&] { return read_record_bytes(backend_, record_.number, kLogFolder); });
      return !winner || *winner || summary_if_overtaken(backend_, position_);
    });
    return winner && *winner == bytes_;
  }

  Backend& backend_;
  LogPosition position_;
  LogRecord record_;
  bool uses_reserve_;
  std::optional<Fence> fence_;
  Bytes bytes_;
  std::optional<AlignedBuffer> memory_;
  ByteSpan file_;  // Empty, unless there is a pack around the record.
  bool has_twin_ = false;
};

}  // namespace

std::optional<LogRecord> commit_record(Backend& backend, const std::function<CaughtUp()>& catch_up,
                                       const PrepareChanges& prepare,
                                       const CommitOptions& options) {
  for (std::uint64_t taken = 0;;) {
    const auto [position, lacks_a_fence] = catch_up();
    if (std::exchange(taken, position.record + 1) == position.record + 1) {
      throw IoError(EAGAIN, fmt::format("{} in the store {} exists but cannot be read; try again",
                                        log_file(taken), quote(backend.location())));
    }
    std::vector<Change> changes = prepare();
    if (changes.empty()) return std::nullopt;
    const bool upgrades = !position.is_fenced() && std::ranges::any_of(changes, needs_version_2);
    if ((upgrades || lacks_a_fence) && count_of<Fence>(changes) == 0)
      changes.insert(changes.begin(), Fence{});
    if (upgrades && position.record > 0) mark_upgrade(backend);
    auto record = Attempt(backend, position, std::move(changes), options).run();
    if (!record) continue;
    try {
      if (upgrades) upgrade_config(backend);
    } catch (const IoError&) {
      // The commit stands, and gc tries again before it deletes any record.
    }
    return record;
  }
}

}  // namespace tensorcas
