#include "store/save/draft.h"
#include "tensorcas/objects.h"

namespace tensorcas {

class Transaction::Impl {
 public:
  Impl(std::shared_ptr<const Repository> repository, Hooks hooks, Reuse reuse)
      : draft_(std::in_place, std::move(repository), std::move(hooks), reuse) {}

  /// A step that throws may leave objects claimed but unwritten, so it ends the transaction.
  template <class Step>
  auto run(const Step& step) {
    if (!draft_)
      throw InvalidArgumentError("this transaction has failed or committed; begin a new one");
    try {
      auto result = step(*draft_);
      new_bytes_ = draft_->new_bytes();
      return result;
    } catch (...) {
      end();
      throw;
    }
  }

  void end() { draft_.reset(); }
  std::uint64_t new_bytes() const { return new_bytes_; }

 private:
  std::optional<Draft> draft_;
  std::uint64_t new_bytes_ = 0;
};

Transaction::Transaction(std::shared_ptr<const Repository> repository, Hooks hooks, Reuse reuse)
    : impl_(std::make_unique<Impl>(std::move(repository), std::move(hooks), reuse)) {}
Transaction::Transaction(Transaction&&) noexcept = default;
Transaction& Transaction::operator=(Transaction&&) noexcept = default;
Transaction::~Transaction() = default;

std::vector<Address> Transaction::put_storages(std::span<const StorageSource> sources) {
  return impl_->run([&](Draft& draft) { return draft.put_storages(sources); });
}

std::vector<Address> Transaction::put_storages(std::span<const StorageSource> sources,
                                               const FetchBytes& fetch) {
  return impl_->run([&](Draft& draft) { return draft.put_storages(sources, fetch); });
}

std::vector<Address> Transaction::put_nodes(std::span<const Node> nodes) {
  return impl_->run([&](Draft& draft) { return draft.put_nodes(nodes); });
}

std::uint64_t Transaction::new_bytes() const { return impl_->new_bytes(); }

NameRecord Transaction::commit(NameRecord record) {
  NameRecord committed = impl_->run([&](Draft& draft) { return draft.commit(std::move(record)); });
  impl_->end();
  return committed;
}

void Transaction::commit(const Decide& decide) {
  impl_->run([&](Draft& draft) { return draft.commit(decide); });
  impl_->end();
}

}  // namespace tensorcas
