// Each operation that changes a store, with a fault or a power cut at each of its steps: at the
// backend's interface, and at the system calls of the local backend. Each test prints its count.

#include <cerrno>

#include "store/log/log_files.h"
#include "tensorcas/files.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/shards.h"

namespace tensorcas::test {
namespace {

class Faults : public FolderTest, public testing::WithParamInterface<std::string> {
 protected:
  enum class Kind { kIoError, kFull, kShortWrite };
  struct Fault {
    int nth;
    Kind kind;
    bool is_lasting;

    bool strikes(int count) const { return count == nth || (is_lasting && count > nth); }
    int code() const { return kind == Kind::kIoError ? EIO : ENOSPC; }
  };

  Faults() {
    const auto backend =
        backend_with(GetParam() == "upgrade" ? version_1_store() : MemoryBackend::Files());
    const Store store(backend);
    after_ = before_ = GetParam() == "upgrade" ? load_all(store) : fill_with_history(store);
    if (GetParam() == "upgrade") after_["run/4"] = {{"weights", random_weights(6000, 2, 1)}};
    State& next = after_["run/4"];
    if (GetParam() == "remove" || GetParam() == "prune") {
      after_.erase("run/3");
    } else if (GetParam() == "repair") {
      const Address lost =
          save(store, "lost", removed_state(), {.structure = bytes_of("!")}).address;
      after_["lost+found/" + lost.hex().substr(0, 16)] = removed_state();
      save(store, "run/4", next);
      break_in_every_way(*backend);
    } else if (!GetParam().ends_with("gc")) {
      next = drifted(next, 9);  // A delta, a live chunk, and one that is garbage.
      next["x"] = removed_state().at("x");
    }
    if (GetParam() == "import") {
      const Store elsewhere(std::make_shared<MemoryBackend>());
      save(elsewhere, "a", next);
      export_path(elsewhere, "a", root_ / "model.safetensors");
    }
    files_ = backend->files();
    if (GetParam() == "push")
      save(source_.emplace(std::make_shared<MemoryBackend>(files_)), "run/4", next);
  }

  /// The verbs that start with "small" work on inline packs.
  static std::shared_ptr<MemoryBackend> backend_with(MemoryBackend::Files files) {
    auto backend = std::make_shared<MemoryBackend>(std::move(files));
    if (GetParam().starts_with("small")) backend->allow_inline_packs();
    return backend;
  }

  static void break_in_every_way(MemoryBackend& backend) {
    const PackRef pack = pack_added_by(backend, 6);
    ruin_byte(backend, pack_file(pack.id), pack.size - 11);
    backend.flip_byte(pack_file(pack_added_by(backend, 5).id), 0);
    backend.flip_byte("config", 0);
    backend.remove(log_file(2));
    backend.remove(log_file(8));
    backend.remove(log_file(8, kSpareLogFolder));
  }

  void act(const Store& store) const {
    const std::string& verb = GetParam();
    if (verb.ends_with("save") || verb == "upgrade") save(store, "run/4", after_.at("run/4"));
    if (verb == "save_async") store.save_async("run/4", tensors_of(after_.at("run/4"))).get();
    if (verb == "parts") save_in_parts(std::vector(2, store), "run/4", after_.at("run/4"));
    if (verb == "import") import_path(store, root_ / "model.safetensors", "run/4", {"run/3", true});
    if (source_) source_->push(store, {.prefix = "run/4", .overwrite = true});
    if (verb == "remove" && store.contains("run/3")) store.remove("run/3");
    if (verb == "prune") store.prune("run/", {.keep_last = 1});
    if (verb.ends_with("gc")) store.gc();
    if (verb == "repair") store.repair();
  }

  bool finishes(const Store& store) const {
    try {
      act(store);
      return true;
    } catch (const IoError& error) {
      EXPECT_THAT(error.code(), testing::AnyOf(EIO, ENOSPC)) << error.what();
    } catch (const CorruptError& error) {
      // A pack that the disk cannot read, time and again, passes for damaged.
      EXPECT_TRUE(reads_fail_) << error.what();
    }
    return false;
  }

  /// One whole version is there, and the store works on and ends up tidy, with no manual step.
  void expect_recovery(const Store& store, bool has_finished, bool has_markers = true) const {
    if (GetParam() != "repair" || (has_finished && !reads_fail_)) {
      const Model found = load_all(store);
      EXPECT_TRUE(found == after_ || (found == before_ && !has_finished));
      const CheckResult check = store.check({.deep = true});
      EXPECT_THAT(check.hurt, IsEmpty());
      for (const Damage& damage : check.damage) {
        EXPECT_TRUE(!has_markers && damage.problem.starts_with("no record explains"))
            << damage.problem;
      }
    }
    act(store);
    const GcResult gc = store.gc();
    EXPECT_EQ(gc.deferred_bytes + (has_markers ? gc.unknown_bytes : 0), 0);
    EXPECT_EQ(load_all(store), after_);
  }

  /// `trial` returns whether the operation lasted until its fault.
  void sweep(const char* where, const std::function<bool(Fault)>& trial) const {
    int count = 0;
    const bool is_long =
        GetParam().ends_with("gc") || GetParam() == "repair" || GetParam() == "upgrade";
    for (int nth = 1; !HasFailure(); nth += is_long ? long_sweep_step() : kSweepStep) {
      for (int way = 0; way < 6; ++way) {
        if (!is_thorough() && way != nth % 6) continue;
        SCOPED_TRACE(testing::Message() << "operation " << nth << ", way " << way);
        if (!trial({nth, static_cast<Kind>(way / 2), way % 2 == 1})) {
          std::printf("%s: %d faults at %s\n", GetParam().c_str(), count, where);
          EXPECT_GT(count, 0);
          return;
        }
        ++count;
      }
    }
  }

  MemoryBackend::Files files_;
  std::optional<Store> source_;
  Model before_;
  Model after_;
  bool reads_fail_ = false;
};

TEST_P(Faults, AtTheBackend) {
  sweep("the backend", [&](Fault fault) {
    const auto backend = backend_with(files_);
    const Store store(backend, {.threads = 1});
    std::atomic<int> count = 0;
    reads_fail_ = fault.is_lasting && fault.kind == Kind::kIoError;
    backend->set_hook([&](const std::string& operation, const std::string& /*name*/) {
      if (!fault.strikes(++count)) return;
      // The last kind is a disk that takes some bytes and no more, and still reads and removes.
      const bool writes = operation.starts_with("append") || operation.starts_with("pu");
      if (fault.kind != Kind::kShortWrite || writes) throw IoError(fault.code(), "injected");
    });
    const bool has_finished = finishes(store);
    backend->set_hook({});
    expect_recovery(store, has_finished);
    return count >= fault.nth;
  });
}

TEST_P(Faults, AtTheSystemCalls) {
  sweep("system calls", [&](Fault fault) {
    write_files(files_, folder_);
    const Store store(folder_, {.threads = 1});
    std::atomic<int> count = 0;
    std::optional<Disk> disk(std::in_place, folder_, [&](std::string_view call) -> Disk::Fate {
      if (!fault.strikes(++count)) return {};
      if (fault.kind != Kind::kShortWrite) return {fault.code()};
      if (count == fault.nth) return {.is_short = true};
      return {call == "write" ? ENOSPC : 0};
    });
    const bool has_finished = finishes(store);
    EXPECT_TRUE(has_finished || fault.kind != Kind::kShortWrite || fault.is_lasting);
    const MemoryBackend::Files durable = disk->after_power_cut(false);
    disk.emplace(folder_,
                 [](std::string_view /*call*/) { return Disk::Fate{}; });  // Syncs quickly.
    expect_recovery(store, has_finished);
    if (has_finished) {
      EXPECT_EQ(load_all(Store(std::make_shared<MemoryBackend>(durable))), after_);
    }
    return count >= fault.nth;
  });
}

TEST_P(Faults, AtAPowerCut) {
  write_files(files_, folder_);
  std::mutex mutex;
  std::map<MemoryBackend::Files, bool> moments;
  {
    std::optional<Disk> disk;
    const auto cut = [&](bool has_finished) {
      const std::lock_guard lock(mutex);
      for (const bool keeps_names : {false, true})
        moments[disk->after_power_cut(keeps_names)] = has_finished;
      return Disk::Fate{};
    };
    disk.emplace(folder_, [&](std::string_view /*call*/) { return cut(false); });
    act(Store(folder_));
    cut(true);
  }
  std::printf("%s: %zu states after a power cut\n", GetParam().c_str(), moments.size());
  EXPECT_GE(moments.size(), 3);
  for (const auto& [files, has_finished] : moments) {
    expect_recovery(Store(std::make_shared<MemoryBackend>(files)), has_finished,
                    /*has_markers=*/false);
  }
}

INSTANTIATE_TEST_SUITE_P(In, Faults,
                         testing::Values("save", "save_async", "parts", "import", "push", "remove",
                                         "prune", "gc", "repair", "small_save", "small_gc",
                                         "upgrade"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tensorcas::test
