#include "tensorcas/fingerprint.h"

#include <unordered_set>

#include "clients/capture/fingerprint_queue.h"
#include "support/text.h"
#include "support/wire.h"

namespace tensorcas::capture {
namespace {

/// The commit would refuse these too, but later, and with it the other fingerprints that it holds.
void check_can_store(const Store& store, const std::string& name) {
  constexpr std::size_t kLongestName = 4096;
  if (name.empty() || name.size() > kLongestName || name.find('\0') != std::string::npos ||
      !is_utf8(name)) {
    throw InvalidArgumentError(quote(name) +
                               " cannot name a fingerprint; use 1 to 4096 bytes of UTF-8 without "
                               "NUL, such as 'run-a/500'");
  }
  if (store.is_readonly())
    throw InvalidArgumentError("the store is read-only; open it for writing to take fingerprints");
}

}  // namespace

void fingerprint(const Store& store, const std::string& name, std::span<const KeyedTensor> tensors,
                 const FingerprintOptions& options) {
  check_can_store(store, name);
  NameRecord record{.name = {kFingerprints, name}};
  FingerprintKeys keys{options.environment};
  std::unordered_set<std::string> taken;
  std::vector<ConstTensor> values;
  WireWriter data_shapes;
  for (const auto& [key, tensor, given_role] : tensors) {
    const Role role = given_role ? *given_role : guess_role(key);
    std::string text = key;
    for (int use = 2; !taken.insert(text).second; ++use) text = key + '#' + std::to_string(use);
    keys.keys.push_back({std::move(text), role});
    values.push_back(tensor);
    record.logical_bytes += tensor.layout.extent();
    if (role == Role::kData) data_shapes.array<std::int64_t>(tensor.layout.shape);
  }
  FingerprintQueue::instance().push(
      {store, std::move(record), std::move(keys), blake3(data_shapes.bytes()).first_word(),
       PendingDigests(values, 0, options.hooks)},
      options.hooks);
}

void wait_for_fingerprints(const Hooks& hooks) { FingerprintQueue::instance().wait(hooks); }

std::vector<std::string> take_fingerprint_failures() {
  return FingerprintQueue::instance().take_failures();
}

std::vector<NameRecord> fingerprints_of(const Store& store, const std::string& run) {
  wait_for_fingerprints();
  std::vector<NameRecord> records = store.list(run, kFingerprints);
  std::erase_if(records, [&](const NameRecord& each) { return !covers(run, each.name.text); });
  return records;
}

std::size_t remove_fingerprints(const Store& store, const std::string& run) {
  if (run.empty()) throw InvalidArgumentError("name the run whose fingerprints are to go");
  NameChanges changes;
  for (NameRecord& each : fingerprints_of(store, run))
    changes.removed.push_back(std::move(each.name));
  if (!changes.removed.empty())
    store.begin().commit([&](const FindName& /*find*/) { return changes; });
  return changes.removed.size();
}

}  // namespace tensorcas::capture
