#pragma once

// A SaveQueue runs the asynchronous saves of one process to one store, in the order of their calls.
// It keeps the budgets that they share, and remembers each failure until somebody has seen it. Any
// thread may use it.

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/async/start_gate.h"
#include "store/context/store_context.h"
#include "store/device/budget.h"
#include "store/write/deduplicator.h"
#include "support/fork.h"
#include "tensorcas/pending_save.h"

namespace tensorcas {

/// What a PendingSave shares with the thread that does the work.
struct SaveOutcome {
  std::string name;
  std::uint64_t process = fork_depth();
  /// Set when save_async returns. Nobody but its caller waits for a save before then.
  std::atomic<bool> handed_out = false;
  std::atomic<bool> seen = false;

  std::mutex mutex{};
  std::condition_variable finished{};
  std::atomic<bool> done = false;  // The rest does not change once this is set.
  SaveResult result{};
  std::exception_ptr failure{};
};

/// A handle on a save that is done already.
PendingSave finished_save(const SaveResult& result);

class AsyncSave;

class SaveQueue {
 public:
  /// Lasts as long as the process.
  static SaveQueue& of(const StoreContext& store);

  /// Held while a save is being staged. Two at once could each hold what the other waits for.
  Budget& turn() { return turn_; }
  Budget& metadata_budget() { return metadata_; }
  Budget& staging_budget(Device device);

  std::shared_ptr<SaveOutcome> push(std::string name, std::function<SaveResult()> work);

  /// For work that holds a budget and is not pushed yet. Whoever waits for one starts all such.
  void hold_back(std::weak_ptr<AsyncSave> work);
  void start_held_back();
  /// For whoever is about to wait for the pending saves, or for a budget that they hold.
  void end_postponements();
  /// Tells later saves that these chunks will have been stored before their turn.
  void promise(const SaveOutcome& save, std::shared_ptr<const AddressSet> chunks);
  std::vector<std::shared_ptr<const AddressSet>> promises();

  /// Throws NotFoundError if the options name a parent that is neither stored nor pending. A
  /// misspelt one would otherwise cost the deltas without a word.
  void check_parent(const StoreContext& store, const SaveOptions& options);

  /// The last pending save, or the last with this name or in a folder of this name.
  std::optional<PendingSave> last(const std::string* name = nullptr);
  /// Returns once last() is done.
  void wait(const Hooks& hooks, const std::string* name = nullptr);

  /// Throws the oldest failure that nobody has seen, which then counts as seen. Its message says
  /// that `saved` is safe.
  void throw_unseen_failure(const std::string& saved = {});
  /// The same for a save under this name, whose reader would otherwise get an older version.
  void throw_unseen_failure_of(const std::string& name);
  bool has_unseen_failure();

 private:
  struct Job {
    std::shared_ptr<SaveOutcome> outcome;
    std::function<SaveResult()> work;
    std::shared_ptr<StartGate> gate;  ///< Null unless it is postponed.
    std::shared_ptr<const AddressSet> promised{};
  };

  void run();
  /// Null if there is none. It counts as seen.
  std::shared_ptr<SaveOutcome> take_unseen_failure(const std::string* name);

  Budget turn_;
  Budget metadata_;
  std::mutex mutex_;
  std::map<Device, Budget> staging_;
  std::deque<Job> jobs_;  // The first is running.
  std::deque<std::shared_ptr<SaveOutcome>> failed_;
  std::vector<std::weak_ptr<AsyncSave>> held_back_;
};

}  // namespace tensorcas
