#include "store/write/put_snapshot.h"
#include "store/write/write_batch.h"
#include "tensorcas/objects.h"

namespace tensorcas {

class Transaction::Impl {
 public:
  Impl(std::shared_ptr<const StoreContext> store, Hooks hooks, Reuse reuse)
      : batch_(std::in_place, std::move(store), std::move(hooks), reuse) {}

  /// A step that throws may leave objects claimed but unwritten, so it ends the transaction.
  template <class Step>
  auto run(const Step& step) {
    if (!batch_)
      throw InvalidArgumentError("this transaction has failed or committed; begin a new one");
    try {
      auto result = step(*batch_);
      new_bytes_ = batch_->new_bytes();
      return result;
    } catch (...) {
      end();
      throw;
    }
  }

  void end() { batch_.reset(); }
  std::uint64_t new_bytes() const { return new_bytes_; }

 private:
  std::optional<WriteBatch> batch_;
  std::uint64_t new_bytes_ = 0;
};

Transaction::Transaction(std::shared_ptr<const StoreContext> store, Hooks hooks, Reuse reuse)
    : impl_(std::make_unique<Impl>(std::move(store), std::move(hooks), reuse)) {}
Transaction::Transaction(Transaction&&) noexcept = default;
Transaction& Transaction::operator=(Transaction&&) noexcept = default;
Transaction::~Transaction() = default;

std::vector<Address> Transaction::put_storages(std::span<const StorageSource> sources) {
  return impl_->run([&](WriteBatch& batch) { return batch.put_storages(sources); });
}

std::vector<Address> Transaction::put_storages(std::span<const StorageSource> sources,
                                               const FetchBytes& fetch) {
  return impl_->run(
      [&](WriteBatch& batch) { return batch.put_storages(sources, {.fetch = &fetch}); });
}

std::vector<Address> Transaction::put_nodes(std::span<const Node> nodes) {
  return impl_->run([&](WriteBatch& batch) { return batch.put_nodes(nodes); });
}

std::uint64_t Transaction::new_bytes() const { return impl_->new_bytes(); }

NameRecord Transaction::commit(NameRecord record) {
  NameRecord committed =
      impl_->run([&](WriteBatch& batch) { return batch.commit(std::move(record)); });
  impl_->end();
  return committed;
}

void Transaction::commit(const Decide& decide) {
  impl_->run([&](WriteBatch& batch) {
    batch.commit(decide);
    return true;
  });
  impl_->end();
}

Address put_snapshot(Transaction& transaction, ByteSpan structure, std::vector<Entry> entries,
                     std::span<const StoredTensor> tensors, std::span<const Address> attachments) {
  if (entries.size() != tensors.size()) {
    throw InvalidArgumentError("a snapshot needs one tensor for each entry");
  }
  return put_snapshot_nodes(transaction, structure, entries, tensors, attachments);
}

}  // namespace tensorcas
