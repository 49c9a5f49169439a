#include <chrono>

#include "store/chunk_writer.h"
#include "store/config.h"
#include "store/node_format.h"
#include "store/text.h"
#include "tensorcas/objects.h"

namespace tensorcas {

class Transaction::Impl {
 public:
  Impl(std::shared_ptr<const Repository> repository, Hooks hooks)
      : repository_(std::move(repository)),
        hooks_(std::move(hooks)),
        progress_(hooks_),
        objects_(*repository_) {
    repository_->check_writable();
  }

  /// A step that throws may leave objects claimed but unwritten, so it ends the transaction.
  template <class Step>
  auto run(const Step& step) {
    if (!std::exchange(open_, false)) {
      throw InvalidArgumentError("this transaction has failed or committed; begin a new one");
    }
    auto result = step();
    open_ = !committed_;
    return result;
  }

  std::vector<Address> put_storages(std::span<const StorageSource> sources) {
    std::vector<ConstBuffer> buffers;
    std::vector<Elements> elements;
    for (const StorageSource& source : sources) {
      buffers.push_back(source.buffer);
      elements.push_back(Elements::of(source.dtype));
    }
    const ChunkMap map(buffers);
    ChunkWriter(*repository_, objects_, progress_, std::move(elements)).put(map, hooks_);
    return put_nodes(map.storage_nodes());
  }

  std::vector<Address> put_nodes(std::span<const Node> nodes) {
    constexpr std::size_t kNodesPerTask = 1024;
    std::vector<Address> results(nodes.size());
    kernels::parallel_ranges(nodes.size(), kNodesPerTask, repository_->options.threads,
                             [&](kernels::Range range, int worker) {
                               put_nodes(slice(nodes, range), slice(std::span(results), range),
                                         worker);
                               progress_.advance(0, worker);
                             });
    return results;
  }

  std::uint64_t new_bytes() const { return objects_.new_chunk_bytes(); }

  NameRecord commit(NameRecord record) {
    check_name(record.name);
    check_meta(record.meta);
    require_held({&record.address, 1}, "the target of " + quote(record.name.text));
    record.stored_bytes = objects_.flush();
    progress_.report();  // The last chance to cancel.
    record.saved_at_ns =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    objects_.commit(record);
    committed_ = true;
    return record;
  }

 private:
  void require_held(std::span<const Address> addresses, std::string_view what) {
    if (!objects_.holds_all(addresses)) {
      throw InvalidArgumentError(std::string(what) +
                                 " was not put in this transaction; put it first");
    }
  }

  void put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker) {
    std::vector<Address> addresses;
    std::vector<Bytes> objects;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      require_held(nodes[i].children, "a node's child");
      results[i] = fold(nodes[i], [&](const Address& address, Bytes bytes) {
        addresses.push_back(address);
        objects.push_back(std::move(bytes));
      });
    }
    const auto claimed = objects_.claim(addresses);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (claimed[i] != 0) objects_.write(addresses[i], Form::kNode, objects[i], {}, worker);
    }
  }

  std::shared_ptr<const Repository> repository_;
  Hooks hooks_;
  Progress progress_;
  ObjectWriter objects_;
  bool open_ = true;
  bool committed_ = false;
};

Transaction::Transaction(std::shared_ptr<const Repository> repository, Hooks hooks)
    : impl_(std::make_unique<Impl>(std::move(repository), std::move(hooks))) {}
Transaction::Transaction(Transaction&&) noexcept = default;
Transaction& Transaction::operator=(Transaction&&) noexcept = default;
Transaction::~Transaction() = default;

std::vector<Address> Transaction::put_storages(std::span<const StorageSource> sources) {
  return impl_->run([&] { return impl_->put_storages(sources); });
}

std::vector<Address> Transaction::put_nodes(std::span<const Node> nodes) {
  return impl_->run([&] { return impl_->put_nodes(nodes); });
}

std::uint64_t Transaction::new_bytes() const { return impl_->new_bytes(); }

NameRecord Transaction::commit(NameRecord record) {
  return impl_->run([&] { return impl_->commit(std::move(record)); });
}

}  // namespace tensorcas
